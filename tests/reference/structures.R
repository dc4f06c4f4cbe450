# Writes structures.json, for tests/inference/test_structured.py: repeated measures from mmrm, with its Kenward-Roger
# tests in their linear form and its bias-reduced sandwich.
source("tests/reference/common.R")
library(mmrm)

repeated <- function(name, formula, residual, joint) {
  data <- load_data(name)
  if (name == "Orthodont") data <- transform(data, visit = factor(age))[seq_len(nrow(data)) %% 7 != 0, ]
  fit <- function(method, vcov) {
    mmrm(as.formula(paste(formula, "+", residual)), data, method = method, vcov = vcov, optimizer = "nlminb")
  }
  tests <- function(model) {
    table <- coef(summary(model))
    rows <- diag(nrow(table))[grepl(joint, rownames(table)), ]
    test <- df_md(model, rows)
    list(label = rownames(table), estimate = table[, 1], se = table[, 2], df = table[, 3], F = test$f_stat, den_df = test$denom_df)
  }
  plain <- fit("Satterthwaite", "Asymptotic")
  list(
    data = name, formula = formula, residual = residual, joint = joint, deviance = deviance(plain),
    satterthwaite = tests(plain), `kenward-roger` = tests(fit("Kenward-Roger", "Kenward-Roger-Linear")),
    CR2 = tests(fit("Satterthwaite", "Empirical-Bias-Reduced"))
  )
}

fev <- function(residual) repeated("fev_data", "FEV1 ~ RACE + SEX + ARMCD * AVISIT", residual, ":")
growth <- function(residual) repeated("Orthodont", "distance ~ Sex * visit", residual, ":")

write_cases(c(
  lapply(c("us(AVISIT | USUBJID)", "us(AVISIT | ARMCD / USUBJID)", "sp_exp(VISITN | USUBJID)"), fev),
  lapply(paste0(c("us", "cs", "csh", "ar1", "ar1h", "toep", "toeph", "ad", "adh"), "(visit | Subject)"), growth)
), "structures", "mmrm")
