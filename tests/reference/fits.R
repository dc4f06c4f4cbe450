# Writes fits.json, for tests/test_reference.py: estimates from lme4, lm and car.
source("tests/reference/common.R")
suppressMessages(library(lme4))

common <- function(model, name, formula, options) {
  rows <- unique(round(seq(1, nobs(model), length.out = 12)))
  list(
    data = name, formula = formula, options = options[!sapply(options, is.null)],
    llf = c(logLik(model)), aic = AIC(model), bic = BIC(model), nobs = nobs(model), df_resid = df.residual(model),
    sigma = sigma(model),
    coefficients = data.frame(label = rownames(coef(summary(model))), coef(summary(model)), row.names = NULL),
    rows = data.frame(
      position = as.integer(names(fitted(model))[rows]) - 1L,
      fitted = unname(fitted(model))[rows], resid = unname(residuals(model, "response"))[rows]
    )
  )
}

arguments <- function(name, formula, weights) {
  data <- load_data(name)
  list(formula = as.formula(formula), data = data, weights = if (!is.null(weights)) data[[weights]])
}

mixed <- function(name, formula, reml = TRUE, weights = NULL) {
  model <- do.call(lmer, c(arguments(name, formula, weights), REML = reml, control = list(tight)))
  c(common(model, name, formula, list(reml = reml, weights = weights)), list(
    singular = isSingular(model), ngroups = as.list(ngrps(model)),
    varcorr = as.data.frame(VarCorr(model)), blups = as.data.frame(ranef(model))
  ))
}

least_squares <- function(name, formula, weights = NULL) {
  model <- do.call(lm, arguments(name, formula, weights))
  s <- summary(model)
  # Type III means the usual thing only under a coding that sums to zero.
  summed <- lapply(model$contrasts, function(coding) "contr.sum")
  recoded <- do.call(lm, c(arguments(name, formula, weights), if (length(summed)) list(contrasts = summed)))
  table <- function(a) {
    a <- a[rownames(a) != "(Intercept)", ]
    data.frame(term = rownames(a), sum_sq = a[["Sum Sq"]], num_df = a$Df, F = a[["F value"]], p = a[["Pr(>F)"]])
  }
  c(common(model, name, formula, list(reml = TRUE, weights = weights)), list(
    rsquared = s$r.squared, rsquared_adj = s$adj.r.squared, fvalue = s$fstatistic[["value"]], ssr = deviance(model),
    anova = list(table(anova(model)), table(car::Anova(model, type = 2)), table(car::Anova(recoded, type = 3)))
  ))
}

write_cases(name = "fits", packages = c("lme4", "car"), list(
  mixed("Dyestuff", "Yield ~ 1 + (1 | Batch)"),
  mixed("Dyestuff", "Yield ~ 1 + (1 | Batch)", reml = FALSE),
  mixed("Dyestuff2", "Yield ~ 1 + (1 | Batch)"),
  mixed("sleepstudy", "Reaction ~ Days + (Days | Subject)"),
  mixed("sleepstudy", "Reaction ~ Days + (Days | Subject)", reml = FALSE),
  mixed("sleepstudy", "Reaction ~ Days + (Days || Subject)"),
  mixed("sleepstudy", "log(Reaction) ~ poly(Days, 2) + offset(Days / 50) + (1 | Subject)"),
  mixed("Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)"),
  mixed("Pastes", "strength ~ 1 + (1 | batch/cask)", reml = FALSE),
  mixed("cake", "angle ~ recipe * factor(temperature) + (1 | recipe:replicate)"),
  mixed("Oats", "yield ~ nitro + Variety + (1 | Block/Variety)"),
  mixed("Machines", "score ~ Machine + (0 + Machine | Worker)"),
  mixed("Orthodont", "distance ~ age * Sex + (age | Subject)"),
  mixed("Oxboys", "height ~ age + I(age^2) + (age + I(age^2) | Subject)", reml = FALSE),
  mixed("Pixel", "pixel ~ day + I(day^2) + (day | Dog) + (1 | Dog:Side)"),
  mixed("RatPupWeight", "weight ~ Treatment + sex + (1 | Litter)", weights = "Lsize"),
  mixed("fev_data", "FEV1 ~ ARMCD * AVISIT + FEV1_BL + (1 | USUBJID)", reml = FALSE, weights = "WEIGHT"),
  least_squares("PlantGrowth", "weight ~ group"),
  least_squares("anorexia", "Postwt ~ Prewt + Treat"),
  least_squares("genotype", "Wt ~ Litter * Mother"),
  least_squares("Moore", "conformity ~ fcategory * partner.status + fscore"),
  least_squares("OrchardSprays", "log(decrease) ~ factor(rowpos) + factor(colpos) + treatment"),
  least_squares("Duncan", "prestige ~ income * type", weights = "education"),
  least_squares("longley", "Employed ~ .")
))
