"""Simulated herds, field trials and meta-analyses."""

import numpy as np
import pandas as pd
from scipy import sparse

HERITABILITY = 0.3


def herd(size: int, generations: int, sires: int, seed: int) -> pd.DataFrame:
    """Animals from 1 up, whose sires are a few males of the generation before and whose dams are any of its females.

    `a` and `b` are independent breeding values of variance one. `y` has the `HERITABILITY`. Their Mendelian sampling
    ignores the parents' inbreeding, which is slight.
    """
    rng, born = np.random.default_rng(seed), size // generations
    sire, dam, values = *np.zeros((2, born * generations), dtype=int), rng.normal(size=(born * generations, 2))
    for start in range(born, len(values), born):
        at, first = slice(start, start + born), start - born + 1
        sire[at] = first + rng.choice(rng.choice(born // 2, min(sires, born // 2), replace=False), born)
        dam[at] = first + rng.integers(born // 2, born, size=born)
        values[at] = (values[sire[at] - 1] + values[dam[at] - 1]) / 2 + values[at] * 0.5**0.5
    y = values[:, 0] * HERITABILITY**0.5 + rng.normal(size=len(values)) * (1 - HERITABILITY) ** 0.5
    return pd.DataFrame(
        {"id": np.arange(len(y)) + 1, "sire": sire, "dam": dam, "a": values[:, 0], "b": values[:, 1], "y": y}
    )


def relationships(pedigree: pd.DataFrame) -> pd.DataFrame:
    """The dense A of a `herd`, by the tabular method."""
    A = np.zeros((len(pedigree) + 1,) * 2)
    for i, sire, dam in pedigree[["id", "sire", "dam"]].to_numpy():
        A[i, :i] = A[:i, i] = (A[sire, :i] + A[dam, :i]) / 2
        A[i, i] = 1 + A[sire, dam] / 2
    return pd.DataFrame(A[1:, 1:], index=pedigree.id, columns=pedigree.id)


def lactations(pedigree: pd.DataFrame, seed: int) -> pd.DataFrame:
    """One to four records of each of the youngest fifth of a `herd`, on 57 farms."""
    rng, cows = np.random.default_rng(seed), pedigree.iloc[-len(pedigree) // 5 :]
    cows = cows.assign(cow=cows.id, farm=rng.integers(57, size=len(cows)), own=rng.normal(size=len(cows)))
    rows = cows.loc[cows.index.repeat(rng.integers(1, 5, len(cows)))].reset_index(drop=True)
    x, noise = rng.normal(size=(2, len(rows)))
    y = x + 1.5 * rows.a + 1.5 * rows.own + 2 * rng.normal(size=57)[rows.farm] + 3 * noise
    return rows[["id", "cow", "farm"]].assign(x=x, y=y)


def nestlings(pedigree: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Two traits of the youngest four fifths of a `herd`, which are reared in nests of eight."""
    rng, birds = np.random.default_rng(seed), pedigree.iloc[len(pedigree) // 5 :]
    nest = rng.permutation(len(birds)) // 8
    own, shared = rng.normal(size=(2, len(birds), 2))
    y = (birds[["a", "b"]].to_numpy() + 0.6 * shared[nest] + own) @ [[1, 0.3], [0, 1]]
    return birds[["id"]].assign(nest=nest, tarsus=y[:, 0], back=y[:, 1]).melt(["id", "nest"], None, "trait", "y")


def field(side: int, seed: int) -> pd.DataFrame:
    """A square field with five plots of each genotype, and correlations of 0.7 down and 0.4 across."""
    rng, (row, col) = np.random.default_rng(seed), np.indices((side, side))
    down, across = (np.linalg.cholesky(rho ** np.abs(row - col)) for rho in (0.7, 0.4))
    gen = rng.permutation(side * side) // 5
    y = rng.normal(size=len(gen))[gen] + (down @ rng.normal(size=row.shape) @ across.T).ravel()
    return pd.DataFrame({"row": row.ravel(), "col": col.ravel(), "gen": gen, "y": y})


def environments(genotypes: int, count: int, seed: int) -> pd.DataFrame:
    """Two plots of each genotype in each environment, with two latent factors. A fifth of the plots are lost."""
    rng, (gen, env, _) = np.random.default_rng(seed), np.indices((genotypes, count, 2)).reshape(3, -1)
    effects = rng.normal(size=(genotypes, 2)) @ rng.normal(1, 0.7, (2, count)) + rng.normal(size=(genotypes, count))
    data = pd.DataFrame({"gen": gen, "env": [f"E{i}" for i in env], "y": effects[gen, env] + rng.normal(size=len(gen))})
    return data.sample(frac=0.8, random_state=seed)


def studies(count: int, seed: int) -> pd.DataFrame:
    """One to four effects a study. Each has the sampling variance `own` + `shared`, the latter from their control."""
    rng = np.random.default_rng(seed)
    study = np.arange(count).repeat(rng.integers(1, 5, count))
    own, shared = rng.uniform(0.02, 0.2, len(study)), rng.uniform(0.02, 0.2, count)[study]
    y = rng.normal(size=count)[study] * np.sqrt(0.2 + shared) + rng.normal(size=len(study)) * np.sqrt(0.1 + own)
    return pd.DataFrame({"study": study, "effect": np.arange(len(study)), "own": own, "shared": shared, "y": y})


def sampling_covariance(data: pd.DataFrame) -> sparse.csr_array:
    """V of some `studies`."""
    controls = sparse.csr_array((np.sqrt(data.shared), (data.effect, data.study)))
    return controls @ controls.T + sparse.diags_array(data.own.to_numpy())
