"""What runtime/opencl.py assumes of pyopencl's inner workings. If one fails, that file needs mending."""

import re
from pathlib import Path

import anycl


def test_no_other_file_uses_pyopencls_private_names():
    private = re.compile(r"pyopencl\._|\bcl\._[a-zA-Z]|from pyopencl\S* import .*\b_")
    package = Path(anycl.__file__).parent
    users = [path for path in package.rglob("*.py") if private.search(path.read_text(encoding="utf-8"))]
    assert users == [package / "runtime/opencl.py"]


def test_kernels_run_without_the_package_which_can_still_be_imported(machine):
    output, errors = machine.run("""
        import sys, anycl
        from tests.runtime.small_kernels import run
        run(1)
        from anycl.runtime.opencl import cl
        try:
            cl.Buffer(anycl.get_device().open().stream.context, cl.mem_flags.READ_WRITE, 0)
        except cl.Error as error:
            print(error.code, "INVALID_BUFFER_SIZE" in str(error))
        print([name for name in sys.modules if name.startswith(("pyopencl", "pytools"))])

        import pyopencl.array, anycl.array as xp
        theirs = pyopencl.array.to_device(anycl.get_device().queue, xp.arange(3.0).__array__())
        print(xp.to_pyopencl(xp.asarray(theirs) + 1).get())
    """)
    assert (output, errors) == (["-61 True", "['pyopencl._cl']", "[1. 2. 3.]"], "")
