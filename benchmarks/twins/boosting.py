"""Trains CatBoost or LightGBM with its default settings on FOLDER/train.csv, and prints its error on test.csv.

python benchmarks/twins/boosting.py catboost|lightgbm FOLDER LABEL auc|loss|rmse

Words are categories, and dates get no features.
"""

import sys
from pathlib import Path

import pandas
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error


def main() -> None:
    library, folder, label, metric = sys.argv[1:]
    train, test = (pandas.read_csv(Path(folder, f"{split}.csv")) for split in ("train", "test"))
    rows = pandas.concat([train, test], ignore_index=True)
    labels = rows.pop(label)
    words = [name for name in rows if not pandas.api.types.is_numeric_dtype(rows[name])]
    rows[words] = rows[words].fillna("").astype(str).astype("category")
    if library == "catboost":
        import catboost

        kind = catboost.CatBoostRegressor if metric == "rmse" else catboost.CatBoostClassifier
        model = kind(cat_features=words, verbose=0, allow_writing_files=False)
    else:
        import lightgbm

        model = (lightgbm.LGBMRegressor if metric == "rmse" else lightgbm.LGBMClassifier)(verbose=-1)
    model.fit(rows[: len(train)], labels[: len(train)])
    new, truth = rows[len(train) :], labels[len(train) :]
    if metric == "rmse":
        print(root_mean_squared_error(truth, model.predict(new)))
    elif metric == "auc":
        print(1 - roc_auc_score(truth, model.predict_proba(new)[:, 1]))
    else:
        print(log_loss(truth, model.predict_proba(new), labels=model.classes_))


if __name__ == "__main__":
    main()
