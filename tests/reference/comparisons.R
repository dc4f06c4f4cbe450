# Writes comparisons.json, for tests/inference/test_compare.py and test_profile.py: anova, ranova and confint.
source("tests/reference/common.R")
suppressMessages(library(lme4))

# `weights` names a column. Without a bar the fit is by least squares.
fit <- function(name, formula, weights = NULL, reml = TRUE, control = tight) {
  data <- load_data(name)
  arguments <- list(as.formula(formula), data, weights = if (!is.null(weights)) data[[weights]])
  if (!grepl("|", formula, fixed = TRUE)) return(do.call(lm, arguments))
  do.call(lmerTest::lmer, c(arguments, REML = reml, control = list(control)))
}

ratios <- function(name, formulas, weights = NULL) {
  fits <- lapply(formulas, fit, name = name, weights = weights, reml = FALSE)
  fits <- lapply(fits, function(model) if (isS4(model)) as(model, "lmerMod") else model)
  names(fits) <- paste0("m", seq_along(fits))
  table <- eval(as.call(c(quote(anova), lapply(rev(names(fits)), as.name))), fits) # a mixed fit must come first
  list(kind = "ratios", data = name, formulas = formulas, weights = as.list(weights), table = list(
    npar = table$npar, aic = table$AIC, bic = table$BIC, llf = table$logLik, statistic = table$Chisq, df = table$Df
  ), p = table[["Pr(>Chisq)"]])
}

f_tests <- function(name, formulas, weights = NULL) {
  fits <- lapply(formulas, fit, name = name, weights = weights)
  table <- do.call(anova, fits)
  list(kind = "ratios", data = name, formulas = formulas, weights = as.list(weights), table = list(
    aic = sapply(fits, AIC), bic = sapply(fits, BIC), statistic = table$F, df = table$Df
  ), p = table[["Pr(>F)"]])
}

random_terms <- function(name, formula, reml = TRUE) {
  table <- lmerTest::ranova(fit(name, formula, reml = reml))[-1, ]
  list(kind = "ranova", data = name, formula = formula, reml = reml, table = lapply(list(
    npar = table$npar, llf = table$logLik, aic = table$AIC, statistic = table$LRT, df = table$Df
  ), I))
}

profiles <- function(name, formula, weights = NULL, level = 0.95) {
  model <- as(fit(name, formula, weights, reml = FALSE, control = lmerControl()), "lmerMod") # `tight` stalls
  ends <- confint(profile(model, signames = FALSE), level = level)
  list(
    kind = "profile", data = name, formula = formula, weights = as.list(weights), alpha = 1 - level,
    label = rownames(ends), lower = unname(ends[, 1]), upper = unname(ends[, 2])
  )
}

write_cases(list(
  ratios("sleepstudy", paste("Reaction ~", c("Days", "Days + (1 | Subject)", "Days + (Days || Subject)", "Days + (Days | Subject)"))),
  ratios("Oats", paste("yield ~", c("nitro", "factor(nitro)", "factor(nitro) * Variety"), "+ (1 | Block/Variety)")),
  ratios("RatPupWeight", paste("weight ~", c("sex", "sex + (1 | Litter)", "sex + Treatment + (1 | Litter)")), "Lsize"),
  ratios("Penicillin", paste("diameter ~ (1 | sample)", c("", "+ (1 | plate)"))),
  f_tests("anorexia", paste("Postwt ~", c("Prewt", "Prewt + Treat", "Prewt * Treat"))),
  f_tests("Duncan", paste("prestige ~", c("income", "income + type")), "education"),
  random_terms("sleepstudy", "Reaction ~ Days + (Days | Subject)"),
  random_terms("Dyestuff", "Yield ~ (1 | Batch)"),
  random_terms("Dyestuff", "Yield ~ (1 | Batch)", reml = FALSE),
  random_terms("Penicillin", "diameter ~ (1 | plate) + (1 | sample)"),
  random_terms("Machines", "score ~ Machine + (Machine | Worker)"),
  random_terms("Pixel", "pixel ~ day + I(day^2) + (day | Dog) + (1 | Dog:Side)"),
  profiles("sleepstudy", "Reaction ~ Days + (Days | Subject)"),
  profiles("sleepstudy", "Reaction ~ Days + (Days || Subject)", level = 0.9),
  profiles("Dyestuff2", "Yield ~ (1 | Batch)"),
  profiles("Penicillin", "diameter ~ (1 | plate) + (1 | sample)"),
  profiles("Oats", "yield ~ nitro + (1 | Block) + (1 | Block:Variety)", level = 0.99),
  profiles("RatPupWeight", "weight ~ sex + Treatment + (1 | Litter)", "Lsize")
), "comparisons", c("lme4", "lmerTest"))
