# Writes tests.json, for tests/inference/test_against_r.py: t and F tests from lmerTest and pbkrtest, and HC3 from car.
source("tests/reference/common.R")
suppressMessages(library(lmerTest))

labelled <- function(table, names) setNames(data.frame(rownames(table), table, row.names = NULL), c("label", names))

tables <- function(model, ddf) list(
  coefficients = labelled(coef(summary(model, ddf = ddf)), c("estimate", "se", "df", "t", "p")),
  anova = lapply(1:3, function(type) {
    labelled(anova(model, type = type, ddf = ddf), c("sum_sq", "mean_sq", "num_df", "den_df", "F", "p"))
  })
)

mixed <- function(name, formula, reml = TRUE, thin = FALSE, weights = NULL) {
  data <- load_data(name)
  if (thin) data <- data[seq_len(nrow(data)) %% 7 != 0 & seq_len(nrow(data)) %% 11 != 0, ]
  model <- do.call(lmer, list(as.formula(formula), data, REML = reml, weights = if (!is.null(weights)) data[[weights]], control = tight))
  found <- list(data = name, formula = formula, reml = reml, thin = thin, satterthwaite = tables(model, "Satterthwaite"))
  found$weights <- weights
  # pbkrtest's adjustment leaves the weights out.
  if (reml && is.null(weights)) found[["kenward-roger"]] <- tables(model, "Kenward-Roger")
  found
}

robust <- function(name, formula, weights = NULL) {
  data <- load_data(name)
  model <- do.call(lm, list(as.formula(formula), data, weights = if (!is.null(weights)) data[[weights]]))
  hc <- function(type) unname(sqrt(diag(car::hccm(model, type))))
  list(data = name, formula = formula, weights = as.list(weights), label = names(coef(model)), HC2 = hc("hc2"), HC3 = hc("hc3"))
}

write_cases(list(
  mixed("sleepstudy", "Reaction ~ Days + (Days | Subject)", thin = TRUE),
  mixed("sleepstudy", "Reaction ~ Days + (Days | Subject)", reml = FALSE),
  mixed("sleepstudy", "Reaction ~ Days + (Days || Subject)"),
  mixed("Orthodont", "distance ~ age * Sex + (age | Subject)", thin = TRUE),
  mixed("Oats", "yield ~ nitro * Variety + (1 | Block/Variety)", thin = TRUE),
  mixed("RatPupWeight", "weight ~ Treatment * sex + Lsize + (1 | Litter)"),
  mixed("Pixel", "pixel ~ day + I(day^2) + (day | Dog) + (1 | Dog:Side)"),
  mixed("Machines", "score ~ Machine + (Machine | Worker)", thin = TRUE),
  mixed("ham", "Informed.liking ~ Gender * Information + (1 | Consumer) + (1 | Product)"),
  mixed("Orthodont", "distance ~ Sex * poly(age, 2) + (1 | Subject)", thin = TRUE),
  mixed("Orthodont", "distance ~ Sex * splines::ns(age, 2) + (1 | Subject)", thin = TRUE),
  mixed("RatPupWeight", "weight ~ sex * scale(Lsize) + Treatment * sex + (1 | Litter)"),
  mixed("RatPupWeight", "weight ~ Treatment * sex + Lsize + (1 | Litter)", weights = "Lsize"),
  robust("anorexia", "Postwt ~ Prewt * Treat"),
  robust("Duncan", "prestige ~ income + type", "education")
), "tests", c("lme4", "lmerTest", "pbkrtest", "car"))
