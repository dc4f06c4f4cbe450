# R's model matrices on a small simulated frame. From the project's root: Rscript tests/design/matrices.R
library(splines)
set.seed(1)
data <- expand.grid(a = c("p", "q", "r"), b = c("u", "v"), k = c(2, 5, 10), stringsAsFactors = FALSE)
data$x <- round(runif(18, 1, 9), 2)
data$z <- round(rnorm(18), 2)
data$ties <- c(rep(0, 8), 1:10)
data$y <- round(rnorm(18), 2)
new <- data.frame(
  a = c("r", "p", "r", "q"), b = c("v", "v", "v", "u"), k = c(10, 2, 5, 2),
  x = c(0.5, 4, 11, 5), z = c(-4, 0, 1, 2), ties = c(0, 3, 12, 1)
)

formulas <- c(
  "a * b", "a:b", "0 + a:b", "0 + a * b", "b + a:b", "a / b", "b %in% a", "a / x", "0 + a / x", "0 + x + x:a",
  "0 + x + b + a", "x:a + z", "a:b + a:factor(k)", "(a + b + x)^2", "(a + b + x + z)^3 - a:b:x", "a * b * factor(k)",
  "(a + b) / x", "x / (a + b)", "(x + z) %in% (a + b)", "a:(b + x) + z", "-1 + x + 1", "a - (b - a) + b", "x - -1",
  "I(x^2) + I(-x^2) + I(2^-z) + I(x %% 2) + I(x %/% 2)", "I(x > 3 & z < 0 | !k == 5)", "I(k %in% c(2, 10))",
  "log(x) + log(x, 2) + log(x, base = 3) + sqrt(x) + exp(z) + sin(x) + cos(x) + log10(x) + log2(x)",
  "ifelse(z > 0, x, 0) + pmax(x, 4) + abs(z)", "relevel(factor(a), ref = 'r')", "relevel(factor(a), 2)",
  "factor(a, levels = c('q', 'r', 'p'))", "C(factor(a), sum) * b", "C(factor(a), contr.helmert)",
  "C(factor(a), contr.poly)", "C(factor(a), contr.SAS)", "C(factor(a), contr.treatment(3, base = 2))",
  "C(factor(a), base = 3)", "scale(x)", "scale(x, scale = FALSE)", "scale(x, center = FALSE)", "scale(x, center = 2, scale = 3)",
  "poly(x, 4)", "poly(x, degree = 2, raw = TRUE)", "a * poly(x, 2)", "poly(x, 2):poly(z, 2)", "poly(log(x), 2)",
  "bs(x)", "bs(x, df = 5)", "bs(x, 4, degree = 1)", "0 + bs(x, df = 5, intercept = TRUE)", "bs(ties, df = 5)",
  "bs(x, knots = c(3, 6), Boundary.knots = c(0, 10))", "ns(x)", "ns(x, 2)", "ns(x, df = 4)", "ns(ties, 3)",
  "0 + ns(x, df = 3, intercept = TRUE)", "ns(x, knots = 4:5)", "ns(x, df = 3, Boundary.knots = c(2, 8))",
  "ns(x, knots = quantile(x, c(0.25, 0.5)))",
  "cut(k, 2)", "cut(ties, c(-Inf, 0, 3, Inf))", "cut(k, c(2, 5, 10), include.lowest = TRUE)",
  "cut(k, breaks = c(10, 2, 5), right = FALSE, include.lowest = TRUE, labels = c('low', 'high'))",
  "ordered(k) * b", "as.ordered(a)", "ordered(a, levels = c('q', 'r', 'p'))", "factor(k, ordered = TRUE)",
  "as.integer(3 * z) + as.integer(x > 4)", "as.character(k)", "droplevels(factor(a))", "paste(b, a)",
  "paste0('k', k, z > 9)", "paste(a, 1, sep = '_')", "paste(k * 0.1 + 0.1 == 0.3, (x + 0.1) - x)",
  "interaction(k, b)", "interaction(a, b, drop = TRUE, sep = '_')", "interaction(k, a, lex.order = TRUE)",
  "interaction(relevel(factor(a), 'r'), b)", "relevel(interaction(k, b), '5.v')",
  "relevel(relevel(factor(a), 'q'), 'r')", "relevel(factor(a), 3.0)", "factor(relevel(factor(a), 'r'))",
  "C(relevel(factor(a), 'r'), sum)", "C(factor(a), c(-1, 0, 1))", "C(interaction(a, b), c(1, 4, 2, 0, 0, 3))",
  "C(factor(a), c(-1, 0, 1), 1)", "C(factor(k), poly, how.many = 1)", "C(factor(a), treatment, 1)",
  "as.factor(C(factor(a), sum))", "C(C(factor(a), sum), helmert)", "C(ordered(k))", "factor(ordered(k))",
  "factor(ordered(k), levels = c(10, 2, 5))", "factor(ordered(k), ordered = FALSE)", "droplevels(ordered(k))",
  "round(x, 1) + round(ties / 20 + 0.1, 1) + round(k / 2) + round(5 * ties, -1)", "floor(log(10^ties, 10))",
  "I(k %% 0.3) + I(-x %% 2) + I(z %/% 0.25) + I(2 * k %% 3)", "ifelse(k - 2, a, b)",
  "ifelse(test = z > 0, no = 1, yes = x)", "as.numeric(a == 'p') + sign(z) + ceiling(z) + pmin(x, k)",
  "tan(z) + tanh(z) + atan(z) + asin(z / 5) + acos(x / 12) + log1p(x) + expm1(z)"
)

matrices <- function(right) {
  fit <- suppressWarnings(lm(as.formula(paste("y ~", right)), data))
  terms <- delete.response(terms(fit))
  rows <- suppressWarnings(model.frame(terms, new, xlev = fit$xlevels))
  list(
    assign = I(attr(model.matrix(fit), "assign")),
    fitted = unname(model.matrix(fit)),
    new = unname(model.matrix(terms, rows, contrasts.arg = fit$contrasts))
  )
}
reference <- list(data = data, new = new, cases = sapply(formulas, matrices, simplify = FALSE))
jsonlite::write_json(reference, "tests/design/matrices.json", dataframe = "columns", digits = I(11))
