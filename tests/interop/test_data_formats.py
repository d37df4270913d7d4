"""Trains on files that pyarrow writes."""

import csv
import json
import os
import random
import resource
import subprocess
import tempfile
import unittest
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

CONFIG = """
run: {device: cpu}
model: {layers: 1, hidden: 32, heads: 2}
data: {sequence: 32}
train: {steps: 2, batch: 4}
"""
PAIRS = [{"id": i, "prompt": f'{i:03}, "é"\n', "completion": ["NA", "007", ""][i % 3]} for i in range(150)]


def write_arrow(path, table, new=pa.ipc.new_stream, compression=None):
    with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_chunksize=40)


def limit_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))


class DataFormatsTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "tiny.yaml").write_text(CONFIG)

    def quaver(self, *words, **options):
        command = [os.environ["QUAVER"], *words]
        return subprocess.run(command, cwd=self.folder, capture_output=True, timeout=60, **options)

    def tokenize(self, name, *words, **options):
        return self.quaver("tokenize", name, "--tokenizer", "bytes", "--out", "out.tok", *words, **options)

    def tokens(self, name, *words):
        done = self.tokenize(name, *words)
        self.assertEqual(done.returncode, 0, done.stderr)
        return (self.folder / "out.tok").read_bytes()

    def write_lines(self, records):
        (self.folder / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))

    def test_every_format_gives_the_same_losses(self):
        self.write_lines(PAIRS)
        (self.folder / "a.json").write_text(json.dumps(PAIRS, indent=1))
        for name, dialect in [("a.csv", "excel"), ("a.tsv", "excel-tab")]:
            with (self.folder / name).open("w", newline="") as file:
                writer = csv.DictWriter(file, list(PAIRS[0]), dialect=dialect)
                writer.writeheader()
                writer.writerows(PAIRS)
        for name in ["a.jsonl.gz", "a.csv.zst"]:
            with pa.output_stream(self.folder / name) as packed:
                packed.write((self.folder / name).with_suffix("").read_bytes())
        pq.write_table(pa.Table.from_pylist(PAIRS), self.folder / "a.parquet")
        write_arrow(self.folder / "a.arrow", pa.Table.from_pylist(PAIRS))
        losses = {}
        for path in sorted(self.folder.glob("a.*")):
            settings = ["--set", f"data.train={path}", "--set", f"run.dir=run-{path.name}"]
            result = json.loads(self.quaver("train", "tiny.yaml", "--json", *settings, check=True).stdout)
            losses[path.name] = (result["loss"], result["val_loss"])
        self.assertEqual(len(losses), 8)
        self.assertEqual(set(losses.values()), {losses["a.jsonl"]}, losses)

    def test_codecs_and_kinds_of_string_change_nothing(self):
        self.write_lines(PAIRS)
        expected = self.tokens("a.jsonl")
        plain = pa.Table.from_pylist(PAIRS).append_column("image", [[b"\xff\x00"] * len(PAIRS)])
        for codec in ["none", "snappy", "gzip", "brotli", "zstd", "lz4"]:
            pq.write_table(plain, self.folder / "a.parquet", compression=codec, row_group_size=70)
            self.assertEqual(self.tokens("a.parquet"), expected, codec)
        for kind in [pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())]:
            table = plain.set_column(2, "completion", plain["completion"].cast(kind))
            pq.write_table(table, self.folder / "a.parquet")
            write_arrow(self.folder / "stream", table)
            write_arrow(self.folder / "file", table, pa.ipc.new_file, "lz4")
            for name in ["a.parquet", "stream", "file"]:
                self.assertEqual(self.tokens(name), expected, (kind, name))
        self.assertIn(b'ignored: "id", "image"', self.tokenize("a.parquet").stderr)

    def test_a_call_does_not_gain_the_arguments_of_other_rows(self):
        def chat(arguments):
            call = {"function": {"name": "f", "arguments": arguments}}
            answer = {"role": "assistant", "tool_calls": [call]}
            return {"messages": [{"role": "user", "content": "Q"}, answer], "tools": [{"name": "f"}]}

        chats = [chat({"town": "Zürich"}), chat({"at": [48.856613, 1.0], "days": 2, "exact": True})]
        (self.folder / "all.jinja").write_text(
            "{{ tools | tojson }}{% for m in messages %}{{ m | tojson }};{% endfor %}"
        )
        template = ["--chat-format", "all.jinja"]
        self.write_lines(chats)
        expected = self.tokens("a.jsonl", *template)
        structs = pa.Table.from_pylist(chats)
        texts = pa.array([json.dumps(record["messages"], indent=1) for record in chats], pa.json_())
        for table in [structs, structs.set_column(0, "messages", texts)]:
            pq.write_table(table, self.folder / "a.parquet")
            write_arrow(self.folder / "a.arrow", table)
            self.assertEqual(self.tokens("a.parquet", *template), expected)
            self.assertEqual(self.tokens("a.arrow", *template), expected)

    def test_a_missing_column_or_value_is_named(self):
        pq.write_table(pa.table({"question": ["a", "b"], "answer": ["c", None]}), self.folder / "a.parquet")
        self.assertIn(b'found "answer", "question". Try data.fields', self.tokenize("a.parquet").stderr)
        fields = ["--set", "data.fields={prompt: question, completion: answer}"]
        self.assertIn(b"a.parquet: row 2: ", self.tokenize("a.parquet", *fields).stderr)

    def test_classes_have_the_names_that_the_schema_gives(self):
        features = {"label": {"names": ["sour", "sweet"]}, "tags": {"feature": {"names": ["O", "B-FRUIT"]}}}
        rows = [{"text": "a", "label": i % 2, "tokens": ["a", "b"], "tags": [0, 1]} for i in range(20)]
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), self.folder / "a.parquet")
        for task, names in [("classify", b'"sour", "sweet"'), ("tag", b'"O", "B-FRUIT"')]:
            settings = ["data.train=a.parquet", "model.family=bert", f"model.task={task}"]
            done = self.quaver("plan", "tiny.yaml", *(f"--set={setting}" for setting in settings))
            self.assertIn(names, done.stderr)

    def test_damage_ends_quickly_with_the_name_of_the_file(self):
        table = pa.Table.from_pylist(PAIRS)
        pq.write_table(table, self.folder / "a.parquet", row_group_size=70, write_page_checksum=True)
        write_arrow(self.folder / "a.arrow", table)
        write_arrow(self.folder / "a.feather", table, pa.ipc.new_file, "zstd")
        chance = random.Random(1)
        for name in ["a.parquet", "a.arrow", "a.feather"]:
            whole = (self.folder / name).read_bytes()
            cut = [whole[:size] for size in [5, len(whole) // 2, len(whole) - 8, len(whole) - 1]]
            places = chance.sample(range(len(whole) - 4), 12)
            for damaged in cut + [whole[:at] + b"\xff\xff\xff\x7f" + whole[at + 4 :] for at in places]:
                (self.folder / name).write_bytes(damaged)
                done = self.tokenize(name, preexec_fn=limit_memory)
                # Bytes that no reader needs may change unseen.
                if damaged in cut or done.returncode != 0:
                    self.assertEqual(done.returncode, 2, done.stderr)
                    self.assertIn(name.encode(), done.stderr)


if __name__ == "__main__":
    unittest.main()
