import os

import pytest

from helpers import zoo_process

pytestmark = pytest.mark.end_to_end


def test_a_stock_convolution_stays_off_the_reference_code_and_doctor_measures_it():
    environment = {name: value for name, value in os.environ.items() if not name.endswith("DNN_MAX_CPU_ISA")}
    done = zoo_process("doctor", env=environment | {"ONEDNN_VERBOSE": "1"})
    logged = (done.out + done.err).splitlines()
    implementations = [line.partition(",convolution,")[2].split(",")[0] for line in logged if ",convolution," in line]
    assert implementations and not [name for name in implementations if "ref" in name]
    assert "GFLOP/s" in done.out and "SLOW" not in done.out
