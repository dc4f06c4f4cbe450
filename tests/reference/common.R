# Shared by the scripts in this folder. Run each from the top of the repository: Rscript tests/reference/fits.R

# The file that the tests' load(name) reads. Text becomes a factor, in code-point order as in linmix.
load_data <- function(name) {
  Sys.setlocale("LC_COLLATE", "C")
  read.csv(Filter(file.exists, file.path(c("linmix/datasets", "tests/data"), paste0(name, ".csv"))), stringsAsFactors = TRUE)
}

# Converged far past lme4's default, so that the tests can be strict.
tight <- lme4::lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-12, maxfun = 1e6), check.conv.singular = "ignore")

# Write tests/reference/<name>.json: the versions that made it, and a case on each line.
write_cases <- function(cases, name, packages) {
  json <- function(x) jsonlite::toJSON(x, auto_unbox = TRUE, digits = I(11), na = "null", dataframe = "columns")
  versions <- sapply(c("base", packages), function(p) as.character(packageVersion(p)), simplify = FALSE)
  cat('{"versions": ', json(versions), ', "cases": [\n', paste(sapply(cases, json), collapse = ",\n"), "\n]}\n",
    sep = "", file = file.path("tests/reference", paste0(name, ".json"))
  )
}
