# The process in which timing.measure runs an R job. child.py does the same for Python.
local({
  reply <- function(...) {
    cat("\n@reply", sprintf("%.17g", c(...)), "\n")
    flush(stdout())
  }
  seconds <- function() as.numeric(Sys.time())
  path <- function(name) file.path(commandArgs(TRUE)[1], name)

  job <- new.env()
  classes <- readLines(path("classes"))
  if (length(classes)) job$data <- read.csv(path("data.csv"), colClasses = classes, check.names = FALSE)
  eval(parse(path("setup")), job)
  timed <- parse(path("timed"))
  invisible(gc())
  reply(Sys.getpid())

  requests <- file("stdin", "r")
  while (length(request <- readLines(requests, 1))) {
    stop <- seconds() + as.numeric(request)
    best <- Inf
    repeat {
      scope <- new.env(parent = job)
      start <- seconds()
      eval(timed, scope)
      now <- seconds()
      best <- min(best, now - start)
      if (now >= stop) break
    }
    reply(best, eval(parse(path("value")), scope))
  }
})
