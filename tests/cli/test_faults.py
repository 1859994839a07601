"""Writes that do not finish, and targets that are no plain files."""

import os
import resource
import signal
import stat
import tempfile
from pathlib import Path

from common import LINEAR, Test, stoker

MODEL = (LINEAR / "saved_model", "--signature", "serving_default", "--inputs", LINEAR / "inputs0.npz")


def stop_writes_early():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


class Faults(Test):
    def setUp(self):
        super().setUp()
        self.target = self.write("target", "as it was")

    def pipe(self):
        """Its path, and the end to read from."""
        path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "pipe"
        os.mkfifo(path)
        reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.addCleanup(os.close, reader)
        return path, reader

    def writers(self):
        yield "run", *MODEL, "--device", "cpu", "--outputs"
        yield "export", *MODEL, "-o"
        yield "build", *MODEL, "--device", "cpu", "-o"
        yield "build", *MODEL, "--device", "cpu", "--precision", "int8", "-o", self.pipe()[0], "--save-ranges"

    # Python ignores the signal, and a child that inherits this gets an error as from a full disk.
    def test_a_full_disk_leaves_the_old_file_and_nothing_else(self):
        for words in self.writers():
            refusal = stoker(*words, self.target, status=1, preexec_fn=stop_writes_early, restore_signals=False)
            self.assertIn(f"cannot write {self.target}", refusal)
            self.assertEqual(self.target.read_text(), "as it was")
            self.assertEqual(list(self.scratch.iterdir()), [self.target])

    def test_a_kill_in_the_middle_of_a_write_leaves_the_old_file(self):
        for words in self.writers():
            stoker(*words, self.target, status=-signal.SIGXFSZ, preexec_fn=stop_writes_early)
            self.assertEqual(self.target.read_text(), "as it was")

    def test_a_link_and_a_pipe_are_written_through(self):
        link, (pipe, reader) = self.scratch / "link", self.pipe()
        link.symlink_to(self.target)
        stoker("export", *MODEL, "-o", link)
        self.assertTrue(link.is_symlink())
        stoker("export", *MODEL, "-o", pipe)
        self.assertTrue(stat.S_ISFIFO(pipe.stat().st_mode))
        self.assertEqual(os.read(reader, 1 << 16), self.target.read_bytes())
