"""The matrix X of new rows is the oracle's, on every kind of model."""

from tests.combinations.cases import assert_close


def test_model_matrix(case):
    X = case.res.model_matrix(case.rows.drop(columns="y"))
    assert X.columns.equals(case.res.params.index)
    assert_close(X, case.model.X)
