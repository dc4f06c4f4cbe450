# Writes printed.json: the values in some summaries, and the text that R prints for them.
# Run from the top of the repository: Rscript tests/report/printed.R
suppressMessages(library(lmerTest))
Oats <- as.data.frame(nlme::Oats)
Machines <- as.data.frame(nlme::Machines)
Orthodont <- as.data.frame(nlme::Orthodont)

describe <- function(model) {
  s <- summary(model)
  mixed <- is(model, "merMod")
  table <- coef(s)
  colnames(table) <- c("estimate", "se", if (mixed) "df", "t", "p")
  shared <- list(
    formula = deparse1(formula(model)), llf = c(logLik(model)), aic = AIC(model), bic = BIC(model),
    df_resid = df.residual(model), nobs = nobs(model), sigma = sigma(model),
    residual_quantiles = unname(quantile(s$residuals)), coefficients = as.data.frame(table)
  )
  if (mixed) {
    c(shared, list(
      method = if (isREML(model)) "REML" else "ML", ngroups = as.list(ngrps(model)),
      varcorr = setNames(as.data.frame(VarCorr(model)), c("group", "term1", "term2", "vcov", "sdcor")),
      printed = capture.output(print(s, correlation = FALSE))
    ))
  } else {
    f <- unname(s$fstatistic)
    c(shared, list(method = "least squares", printed = capture.output(print(s)), explained = list(
      rsquared = s$r.squared, rsquared_adj = s$adj.r.squared, fvalue = f[1], df_model = f[2],
      f_pvalue = pf(f[1], f[2], f[3], lower.tail = FALSE)
    )))
  }
}

models <- suppressMessages(list(
  lmer(Reaction ~ Days + (Days | Subject), sleepstudy),
  lmer(Reaction ~ Days + (Days || Subject), sleepstudy, REML = FALSE),
  lmer(Reaction / 1000 ~ Days + (1 | Subject), sleepstudy),
  lmer(Reaction * 1e-5 ~ Days + (Days | Subject), sleepstudy),
  lmer(Reaction * 1e9 ~ Days + (Days | Subject), sleepstudy, REML = FALSE),
  lmer(Yield ~ 1 + (1 | Batch), Dyestuff, REML = FALSE),
  lmer(Yield ~ 1 + (1 | Batch), Dyestuff2),
  lmer(diameter ~ 1 + (1 | plate) + (1 | sample), Penicillin),
  lmer(yield ~ nitro * Variety + (1 | Block / Variety), Oats),
  lmer(score ~ Machine + (0 + Machine | Worker), Machines),
  lmer(distance ~ age * Sex + (age | Subject), Orthodont),
  lmer(angle ~ recipe + temp + (1 | recipe:replicate), cake),
  lm(weight ~ group, PlantGrowth),
  lm(weight * 1e-12 ~ group, PlantGrowth),
  lm(weight * 1e12 ~ group, PlantGrowth),
  lm(mpg * 1e4 ~ wt * factor(cyl), mtcars),
  lm(Employed ~ ., longley),
  lm(Reaction ~ Days, sleepstudy),
  lm(Petal.Length ~ Species, iris),
  lm(scale(mpg) ~ qsec + I(gear / 1000), mtcars)
))

# Columns of all sizes, signs and roundness, as each of R's formatters prints them.
set.seed(1)
columns <- lapply(1:150, function(i) {
  n <- sample(5, 1)
  x <- signif(rnorm(n) * 10^(runif(1, -8, 9) + runif(n, 0, sample(0:4, 1))), sample(c(1, 3, 9, 9), 1))
  p <- signif(runif(n)^sample(c(1, 5, 40), 1), 6)
  list(
    x = I(x), p = I(p), column = I(trimws(format(x, digits = 4))), p_values = I(format.pval(p, digits = 3)),
    zapped = I(trimws(format(zapsmall(x, 5), digits = 4)))
  )
})

lines <- function(items) paste(sapply(items, jsonlite::toJSON, auto_unbox = TRUE, digits = I(15), na = "null"), collapse = ",\n")
cat('{"models": [\n', lines(lapply(models, describe)), '\n], "columns": [\n', lines(columns), "\n]}\n",
  sep = "", file = "tests/report/printed.json"
)
