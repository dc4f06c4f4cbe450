# Writes using.json, for tests/inference/test_using_against_r.py: means from emmeans, R² and ICC from performance, and
# influence from lm and lme4.
source("tests/reference/common.R")
suppressMessages({library(lmerTest); library(emmeans)})
set.seed(1)  # the multivariate t is simulated
emm_options(msg.interaction = FALSE, msg.nesting = FALSE, lmer.df = "satterthwaite")

thinned <- function(name) {
  data <- load_data(name)
  data$w <- 1 + seq_len(nrow(data)) %% 3
  data$high <- 1 * (data$w == 3)
  data[seq_len(nrow(data)) %% 7 != 0 & seq_len(nrow(data)) %% 11 != 0, ]
}

# `calls` maps our expression, on `res`, to R's, on `m`.
case <- function(name, formula, calls = list(), options = list(), model = NULL, rows = is.null(model)) {
  data <- thinned(name)
  mixed <- grepl("|", formula, fixed = TRUE)
  arguments <- c(list(as.formula(formula), data), if (!is.null(options$weights)) list(weights = data$w))
  m <- if (!is.null(model)) model(data) else if (mixed) do.call(lmer, c(arguments, control = list(tight))) else do.call(lm, arguments)
  tables <- lapply(calls, function(call) {
    s <- as.data.frame(summary(eval(call), infer = TRUE))
    at <- match("SE", names(s))
    pick <- function(pattern) s[[grep(pattern, names(s))]]
    list(estimate = s[[at - 1]], se = s$SE, df = s$df, lower = pick("^lower"), upper = pick("^upper"), p = s$p.value)
  })
  found <- list(data = name, formula = formula, options = options, tables = tables)
  if (rows) found$rows <- lapply(list(hat = hatvalues(m), student_resid = rstudent(m), cooks_d = cooks.distance(m)), function(x) unname(head(x, 12)))
  if (rows && mixed && is.null(options$weights)) {
    found$r2 <- unname(unlist(performance::r2(m))[2:1])
    found$icc <- unname(unlist(performance::icc(m)[c("ICC_adjusted", "ICC_unadjusted")]))
  }
  found
}

write_cases(list(
  case("Oats", "yield ~ factor(nitro) * Variety + (1 | Block/Variety)", alist(
    "emmeans('nitro')" = emmeans(m, "nitro"),
    "emmeans('nitro').pairs()" = pairs(emmeans(m, "nitro")),
    "emmeans('Variety', by='nitro').pairs(reverse=True)" = pairs(emmeans(m, "Variety", by = "nitro"), reverse = TRUE),
    "emmeans(['Variety', 'nitro'], ddf='kenward-roger')" = emmeans(m, c("Variety", "nitro"), lmer.df = "kenward-roger"),
    "emmeans('nitro').pairs('holm')" = pairs(emmeans(m, "nitro"), adjust = "holm"),
    "emmeans('nitro', alpha=0.1).pairs('bonferroni')" = update(pairs(emmeans(m, "nitro"), adjust = "bonferroni"), level = 0.9),
    "emmeans('Variety', weights='proportional')" = emmeans(m, "Variety", weights = "proportional"),
    "emmeans('Variety', at={'nitro': [0, 0.6]})" = emmeans(m, "Variety", at = list(nitro = c(0, 0.6))),
    "emmeans('nitro').contrast({'linear': [-3, -1, 1, 3], 'bend': [1, -1, -1, 1]})" =
      contrast(emmeans(m, "nitro"), list(linear = c(-3, -1, 1, 3), bend = c(1, -1, -1, 1)))
  )),
  case("RatPupWeight", "log(weight) ~ Treatment * sex + log(Lsize) + (1 | Litter)", alist(
    "emmeans('Treatment', type='response')" = emmeans(m, "Treatment", type = "response"),
    "emmeans('Treatment', type='response').pairs()" = pairs(emmeans(m, "Treatment", type = "response")),
    "emmeans('Lsize', by='sex', at={'Lsize': [5, 15]})" = emmeans(m, "Lsize", by = "sex", at = list(Lsize = c(5, 15))),
    "emtrends(var='Lsize')" = emtrends(m, ~1, var = "Lsize", delta.var = 1e-6),
    "emtrends('sex', var='log(Lsize)')" = emtrends(m, "sex", var = "log(Lsize)")
  )),
  case("Orthodont", "distance ~ age * Sex + (age | Subject)", alist(
    "emtrends('Sex', var='age').pairs()" = pairs(emtrends(m, "Sex", var = "age"))
  )),
  case("sleepstudy", "Reaction ~ poly(Days, 2) + (1 | Subject)", alist(
    "emtrends('Days', var='Days', at={'Days': [1, 8]})" = emtrends(m, "Days", var = "Days", at = list(Days = c(1, 8)), delta.var = 1e-6)
  ), list(weights = "w")),
  case("Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)", alist("emmeans()" = emmeans(m, ~1))),
  case("anorexia", "Postwt ~ Treat + offset(Prewt)", alist(
    "emmeans('Treat')" = emmeans(m, "Treat"),
    "emmeans('Treat').contrast('control', ref='Cont')" = contrast(emmeans(m, "Treat"), "trt.vs.ctrl", ref = 2, adjust = "mvt")
  )),
  case("genotype", "sqrt(Wt) ~ Litter * Mother", alist(
    "emmeans('Mother', weights='proportional', type='response')" = emmeans(m, "Mother", weights = "proportional", type = "response")
  ), list(weights = "w")),
  case("Oats", "yield ~ Variety + high", alist("emmeans('Variety', at={'high': [0, 1]})" = emmeans(m, "Variety"))),
  case("Oats", "yield ~ Variety / factor(nitro)", alist("emmeans('Variety')" = emmeans(m, "Variety"))),
  case("fev_data", "FEV1 ~ RACE + FEV1_BL + ARMCD * AVISIT", alist(
    "emmeans('ARMCD', by='AVISIT')" = emmeans(m, "ARMCD", by = "AVISIT"),
    "emmeans('ARMCD', by='AVISIT', weights='proportional')" = emmeans(m, "ARMCD", by = "AVISIT", weights = "proportional"),
    "emmeans('ARMCD', by='AVISIT').pairs(reverse=True)" = pairs(emmeans(m, "ARMCD", by = "AVISIT"), reverse = TRUE)
  ), list(residual = "us(AVISIT | USUBJID)"), function(data) {
    mmrm::mmrm(FEV1 ~ RACE + FEV1_BL + ARMCD * AVISIT + us(AVISIT | USUBJID), data, optimizer = "nlminb")
  })
), "using", c("lme4", "lmerTest", "pbkrtest", "emmeans", "performance", "mmrm"))
