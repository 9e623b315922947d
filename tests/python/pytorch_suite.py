"""Runs the backend suite that PyTorch ships, on the backend that BACKEND names."""

import multiprocessing
import unittest

import torch._dynamo  # noqa: F401
from torch.testing._internal.common_distributed import DistTestCases

# The suite reads these as it is imported.
for feature in "ddp", "subgroup", "plugin":
    DistTestCases.backend_feature[feature].add("roundel")

from torch.testing._internal.distributed import distributed_test  # noqa: E402

Base = distributed_test.DistributedTest._DistTestBase


class Suite(distributed_test.TestDistBackend, Base):
    def setUp(self):
        super().setUp()
        # Forked ranks need not import PyTorch again for each test.
        self._start_processes(multiprocessing.get_context("fork").Process)


if __name__ == "__main__":
    unittest.main(verbosity=2)
