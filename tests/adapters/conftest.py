import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def roaches(shared):
    table = pd.read_csv(shared / "datasets" / "roaches.csv")
    return table.assign(root=np.sqrt(table.roach1), row=np.arange(len(table)))
