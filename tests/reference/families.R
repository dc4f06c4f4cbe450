# Generalised models by Laplace's approximation, on simulated data with offsets, weights, trials and missing values.
source("tests/reference/common.R")
library(glmmTMB)

data <- load_data("simulated/every_family")
data[c("g", "a")] <- lapply(data[c("g", "a")], function(column) factor(column, exclude = ""))
new <- data[1:4, ]

# The arguments are linmix's. Predictions are on the response's scale, with and without the random effects.
by_glmmtmb <- function(formula, family, link, ...) {
  options <- list(...)
  given <- function(name, default) if (is.null(options[[name]])) default else options[[name]]
  data$w <- c(data, one = 1)[[given("weights", "one")]]
  new$w <- 1
  families <- list(
    binomial = binomial, beta_binomial = betabinomial, poisson = poisson, negative_binomial = nbinom2,
    gamma = Gamma, beta = beta_family
  )
  fit <- glmmTMB(as.formula(formula), data, do.call(families[[family]], list(link)),
    weights = w, ziformula = as.formula(given("zero_inflation", "~ 0")), dispformula = as.formula(given("dispersion", "~ 1"))
  )
  tables <- setNames(coef(summary(fit))[c("cond", "zi", "disp")], c("fixed", "zero_inflation", "dispersion"))
  list(
    arguments = c(list(formula = formula, family = family, link = link), options), llf = c(logLik(fit)),
    tables = lapply(Filter(length, tables), function(table) table[, 1:2, drop = FALSE]),
    levels = predict(fit, new, type = "response", se.fit = TRUE),
    population = predict(fit, new, type = "response", se.fit = TRUE, re.form = NA)
  )
}

# clmm's "loglog" is the link that clm, and linmix, call "cloglog".
by_clmm <- function(link, in_r = link) {
  fit <- ordinal::clmm(ordered(grade) ~ x + a + offset(z) + (1 | g), data, weights = count, link = in_r)
  table <- coef(summary(fit))[, 1:2]
  list(
    arguments = list(formula = "grade ~ x + a + offset(z) + (1 | g)", family = "ordinal", link = link, weights = "count"),
    llf = c(logLik(fit)), tables = list(thresholds = table[1:4, ], fixed = table[-(1:4), ])
  )
}

by_glm <- function(formula, family, link) {
  fit <- glm(as.formula(formula), do.call(family, list(link)), data, control = list(epsilon = 1e-14))
  list(
    arguments = list(formula = formula, family = family, link = link), llf = c(logLik(fit)),
    hc3 = sqrt(diag(sandwich::vcovHC(fit, "HC3"))),
    influence = cbind(hatvalues(fit), rstandard(fit, type = "pearson"), cooks.distance(fit))[1:4, ]
  )
}

cases <- list(
  by_glmmtmb("yes ~ x + a * b + offset(log(exposure)) + (1 | g) + (1 | h)", "binomial", "probit", weights = "count"),
  by_glmmtmb("binomial / n ~ x + a + (z | g)", "binomial", "logit", weights = "n"),
  by_glmmtmb("cbind(binomial, n - binomial) ~ x + a + (1 | g)", "binomial", "cloglog", weights = "weight"),
  by_glmmtmb("cbind(binomial, n - binomial) ~ x + a + rr(0 + t | g, d = 2)", "binomial", "logit"),
  by_glmmtmb("cbind(beta_binomial, n - beta_binomial) ~ x + a + (1 | g)", "beta_binomial", "cloglog", dispersion = "~ b"),
  by_glmmtmb("poisson ~ x + a + offset(log(exposure)) + cs(0 + t | g)", "poisson", "log"),
  by_glmmtmb("inflated_poisson ~ x + a + offset(log(exposure)) + (1 | g)", "poisson", "log", zero_inflation = "~ z + a"),
  by_glmmtmb("inflated_nb ~ x + a + (1 | g) + (1 | h)", "negative_binomial", "log",
    zero_inflation = "~ b + offset(z)", dispersion = "~ z", weights = "count"
  ),
  by_glmmtmb("gamma ~ x + a + offset(log(exposure)) + (z | g)", "gamma", "log", dispersion = "~ z", weights = "weight"),
  by_glmmtmb("beta ~ x + a + (1 | g) + (1 | h)", "beta", "probit", dispersion = "~ z + a"),
  by_clmm("logit"), by_clmm("probit"), by_clmm("cloglog", "loglog"),
  by_glm("poisson ~ x + a + offset(log(exposure))", "poisson", "log"),
  by_glm("cbind(binomial, n - binomial) ~ x + a", "binomial", "probit")
)
write_cases(cases, "families", c("glmmTMB", "ordinal", "sandwich"))
