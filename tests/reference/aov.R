# Analyses of variance by R's aov, and by afex, which uses car. See common.R.
source("tests/reference/common.R")
suppressMessages(library(afex))
afex_options(emmeans_model = "multivariate")

# `without` lists rows to leave out, counted from 1, which unbalances a design.
read <- function(name, without, formula) {
  d <- load_data(name)
  if (length(without)) d <- d[-without, ]
  named <- all.vars(str2lang(sub(".*Error", "Error", formula)))
  d[named] <- lapply(d[named], factor)
  d
}

by_aov <- function(name, formula, without = integer()) {
  tables <- summary(suppressWarnings(aov(as.formula(formula), read(name, without, formula))))
  rows <- do.call(rbind, lapply(names(tables), function(stratum) {
    t <- tables[[stratum]][[1]]
    term <- trimws(rownames(t))
    error <- term == "Residuals"
    if (all(error)) return(NULL)
    data.frame(
      term = term, stratum = sub("Error: ", "", stratum), sum_sq = t[["Sum Sq"]], num_df = t$Df, den_df = sum(t$Df[error]),
      F = if (any(error)) t[["F value"]] else NA, p = if (any(error)) t[["Pr(>F)"]] else NA
    )[!error, ]
  }))
  list(source = "aov", data = name, formula = formula, without = I(without), type = 1, table = rows)
}

by_afex <- function(name, formula, type, means, without = integer()) {
  d <- read(name, without, formula)
  fit <- suppressMessages(aov_car(as.formula(formula), d, type = type, factorize = FALSE, fun_aggregate = mean))
  plain <- anova(fit, correction = "none", es = "ges")
  tests <- suppressWarnings(summary(fit))
  pick <- function(x, column) unname(unclass(x)[match(rownames(plain), rownames(x)), column])
  rows <- data.frame(
    term = rownames(plain), num_df = plain[["num Df"]], den_df = plain[["den Df"]], F = plain$F, p = plain[["Pr(>F)"]],
    generalized_eta_sq = plain$ges, partial_eta_sq = anova(fit, es = "pes")$pes,
    mauchly_w = pick(tests$sphericity.tests, 1), mauchly_p = pick(tests$sphericity.tests, 2),
    epsilon_gg = pick(tests$pval.adjustments, 1), p_gg = pick(tests$pval.adjustments, 2),
    epsilon_hf = pick(tests$pval.adjustments, 3), p_hf = pick(tests$pval.adjustments, 4)
  )
  grid <- suppressMessages(emmeans::emmeans(fit, means))
  columns <- function(x) setNames(as.data.frame(x)[c(if ("emmean" %in% names(x)) "emmean" else "estimate", "SE", "df")], c("estimate", "se", "df"))
  list(
    source = "afex", data = name, formula = formula, without = I(without), type = type, table = rows,
    names = I(means), means = columns(summary(grid)), pairs = columns(summary(pairs(grid)))
  )
}

obk <- "value ~ treatment * gender * phase * hour + Error(id / (phase * hour))"
write_cases(list(
  by_aov("npk", "yield ~ factor(N) * factor(P) * factor(K) + Error(block)"),
  by_aov("npk", "yield ~ factor(N) * factor(P) + factor(K) + Error(block)", c(2, 11)),
  by_aov("Oats", "yield ~ factor(nitro) * Variety + Error(Block / Variety)"),
  by_aov("Oats", "yield ~ nitro * Variety + Error(Block / Variety)", c(1, 20, 47)),
  by_aov("Oats", "yield ~ Variety * nitro + Error(Block / (Variety + nitro))"),
  by_aov("Oats", "yield ~ Variety * nitro + Error(Block / Variety / nitro)"),
  by_aov("cake", "angle ~ recipe * factor(temp) + Error(recipe:replicate)"),
  by_aov("Machines", "score ~ Machine + Error(Worker / Machine)"),
  by_aov("OrchardSprays", "decrease ~ treatment + Error(rowpos + colpos)"),
  by_aov("OrchardSprays", "log(decrease) ~ treatment + Error(rowpos + colpos)", c(3, 12, 40)),
  by_aov("obk.long", "value ~ treatment + phase * hour + Error(id / (phase * hour))"),
  by_aov("obk.long", "value ~ age + gender * phase + Error(id / (phase * hour))"),
  by_aov("RatPupWeight", "weight ~ Lsize + Treatment * sex + Error(Litter)"),
  by_afex("obk.long", obk, 3, c("phase", "treatment")),
  by_afex("obk.long", obk, 2, "hour"),
  by_afex("obk.long", "value ~ (age + treatment) * phase * hour + Error(id / (phase * hour))", 3, "phase"),
  by_afex("obk.long", "value ~ (age + treatment) * phase * hour + Error(id / (phase * hour))", 2, "treatment"),
  by_afex("obk.long", "value ~ treatment * gender * phase + Error(id / phase)", 3, "phase", c(1, 2, 19, 77, 200)),
  by_afex("md_12.1", "rt ~ angle * noise + Error(id / (angle * noise))", 3, c("angle", "noise")),
  by_afex("Orthodont", "distance ~ Sex * age + Error(Subject / age)", 2, c("Sex", "age"))
), "aov", c("afex", "car", "emmeans"))
