"""The ten real tables, in the folder `tables` of SCHUSS_DATA, with their targets."""

import os
from pathlib import Path

from targets import Skipped

TARGETS = {
    "penguins_raw.csv": "Species",
    "Admission_Predict_Ver1.1.csv": "Chance of Admit",
    "titanic_kaggle_train.csv": "Survived",
    "titanic_cs109.csv": "Survived",
    "winequality-red.csv": "quality",
    "water_potability.csv": "Potability",
    "Telco-Customer-Churn.csv": "Churn",
    "SeoulBikeData.csv": "Rented Bike Count",
    "adult.test": "15",
    "california_housing.csv": "median_house_value",
}


def source(name):
    """The first two arguments of `schuss.compare`."""
    path = Path(os.environ.get("SCHUSS_DATA", "")) / "tables" / name
    if not path.is_file():
        raise Skipped(f"needs tables/{name} in $SCHUSS_DATA")
    return path, TARGETS[name]
