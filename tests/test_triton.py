import pytest
from helpers import run_python

pytest.importorskip("triton", reason="Triton has builds for Linux only")


def test_the_kernels_draw_what_torch_does_in_tritons_interpreter():
    done = run_python("import in_triton; in_triton.interpret()", TRITON_INTERPRET="1")
    assert done.returncode == 0, done.stderr


def test_the_kernels_compile_for_sm_80_and_sm_90(tmp_path):
    script = "import in_triton; in_triton.compile_ahead()"
    done = run_python(script, TRITON_CACHE_DIR=str(tmp_path))
    assert done.returncode == 0, done.stderr
    assert done.stdout.split()[1::2] == ["80", "90"] * 2
