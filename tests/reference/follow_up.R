# Writes follow_up.json, for tests/inference/test_follow_up.py: emmeans' tests of means and contrasts, on Oats with some
# rows left out, and on the same with an empty cell.
source("tests/reference/common.R")
suppressMessages({library(lmerTest); library(emmeans)})
set.seed(1)
oats <- load_data("Oats")
oats <- oats[seq_len(nrow(oats)) %% 7 != 0, ]
oats$dose <- factor(oats$nitro)
gap <- subset(oats, Variety != "Victory" | nitro < 0.6)
mixed <- function(formula, data) do.call(lmer, list(formula, data, control = tight))
hc3 <- function(m) {
  A <- solve(crossprod(model.matrix(m)), t(model.matrix(m) * resid(m) / (1 - hatvalues(m))))
  tcrossprod(A)
}
plain <- lm(yield ~ dose * Variety + Block, oats)
means <- list(
  satterthwaite = emmeans(mixed(yield ~ dose * Variety + (1 | Block/Variety), oats), ~ dose | Variety, lmer.df = "satterthwaite"),
  kenward_roger = emmeans(mixed(yield ~ dose * Variety + (1 | Block/Variety), oats), ~ dose | Variety),
  robust = emmeans(plain, ~ dose | Variety, vcov. = hc3(plain)),
  empty_cell = emmeans(lm(yield ~ dose * Variety + Block, gap), ~ dose | Variety),
  slopes = emtrends(mixed(yield ~ nitro * Variety + (1 | Block/Variety), oats), ~ Variety, "nitro"),
  ratios = emmeans(lm(log(yield) ~ dose * Variety + Block, oats), ~ dose | Variety, type = "response")
)
rows <- function(x, ...) {
  s <- as.data.frame(summary(x, infer = TRUE, ...))
  at <- match("SE", names(s))
  columns <- list(estimate = s[[at - 1]], se = s$SE, df = s$df, lower = s[[at + 2]], upper = s[[at + 3]], t = s$t.ratio, p = s$p.value)
  lapply(columns, signif, 6)
}
follow <- function(kind) {
  e <- means[[kind]]
  complete <- kind != "empty_cell"  # emmeans has no multivariate t beside what is not estimable
  by <- e@misc$by.vars
  list(
    kind = kind,
    means = rows(e, adjust = "sidak"),
    pairs = rows(pairs(e)),
    poly = rows(contrast(e, "poly")),
    consecutive = if (complete) rows(contrast(e, "consec")),
    effect = rows(contrast(e, "eff")),
    one_family = rows(pairs(e), by = NULL, adjust = "holm"),
    greater = rows(pairs(e), side = ">", adjust = "bonferroni"),
    dunnett_less = if (complete) rows(contrast(e, "trt.vs.ctrl"), side = "<", adjust = "mvt"),
    equivalence = rows(pairs(e), delta = 25, adjust = "none"),
    non_inferiority = rows(pairs(e), delta = 25, side = ">", adjust = "none"),
    twice = if (length(by)) rows(pairs(pairs(e), by = "contrast")),
    joint = as.list(test(pairs(e), joint = TRUE)[c("df1", "df2", "F.ratio")])
  )
}
write_cases(lapply(names(means), follow), "follow_up", c("lme4", "lmerTest", "pbkrtest", "emmeans"))
