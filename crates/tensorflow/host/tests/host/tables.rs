use tensorkiln_error::Result;
use tensorkiln_graph::{Attrs, PartialShape};
use tensorkiln_host::{Files, Host};
use tensorkiln_tensor::{DType, Tensor};
use tensorkiln_value::Value;

use crate::{assert_fails, run, text, texts};

/// The suffixes of the ops of TensorFlow 1 and 2.
const VERSIONS: [&str; 2] = ["", "V2"];

/// A table from strings to `i64`.
struct Table {
    host: Host,
    handle: Value,
    version: &'static str,
}

fn types() -> Attrs {
    let names = [["key_dtype", "value_dtype"], ["Tin", "Tout"], ["Tkey", "Tval"], ["Tkeys", "Tvalues"]];
    names
        .into_iter()
        .fold(Attrs::new(), |attrs, [key, value]| attrs.with(key, DType::String).with(value, DType::I64))
}

fn ints(values: &[i64]) -> Tensor {
    Tensor::vector(values.to_vec())
}

impl Table {
    /// One table for each op that makes this kind.
    fn all(kind: &str, attrs: Attrs, inputs: &[Tensor]) -> [Self; 3] {
        [("", ""), ("", "V2"), ("Anonymous", "")].map(|(prefix, suffix)| {
            // The first version of a dense table takes no deleted key.
            let inputs = inputs.iter().take(if prefix == suffix { 1 } else { 2 });
            let (host, inputs) = (Host::default(), inputs.cloned().map(Value::from).collect());
            let handle =
                run(&host, &format!("{prefix}{kind}{suffix}"), attrs.clone(), inputs).unwrap().remove(0);
            Self { host, handle, version: VERSIONS[usize::from(prefix != suffix)] }
        })
    }

    fn call_with(&self, op: &str, attrs: Attrs, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let op = if op.ends_with("V2") { op.to_owned() } else { format!("{op}{}", self.version) };
        let inputs = std::iter::once(self.handle.clone()).chain(inputs.iter().cloned().map(Value::from));
        run(&self.host, &op, attrs, inputs.collect())?.into_iter().map(Value::into_tensor).collect()
    }

    fn call(&self, op: &str, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.call_with(op, types(), inputs)
    }

    fn find(&self, keys: &[&'static str]) -> Result<Vec<i64>> {
        self.call("LookupTableFind", &[texts(keys), Tensor::scalar(-1i64)])?[0].to_i64s()
    }

    fn size(&self) -> i64 {
        self.call("LookupTableSize", &[]).unwrap()[0].to_scalar().unwrap()
    }
}

#[test]
fn a_fixed_table_is_filled_once() {
    for table in Table::all("HashTable", types(), &[]) {
        assert_fails(table.find(&["a"]), "not initialised");
        assert_fails(
            table.call("InitializeTable", &[texts(&["a", "a"]), ints(&[1, 2])]),
            "two different values",
        );
        assert_eq!(table.size(), 0);
        for op in ["InitializeTable", "LookupTableImport"] {
            table.call(op, &[texts(&["a", "b"]), ints(&[1, 2])]).unwrap();
        }
        assert_eq!(table.find(&["b", "c", "a"]), Ok(vec![2, -1, 1]));
        assert_fails(table.call("InitializeTable", &[texts(&["c"]), ints(&[3])]), "already initialised");
        assert_fails(table.call("LookupTableInsert", &[texts(&["c"]), ints(&[3])]), "cannot be changed");
        assert_fails(
            table.call("LookupTableFind", &[ints(&[1]), Tensor::scalar(0i64)]),
            "maps string to i64",
        );
    }
}

#[test]
fn a_mutable_table_inserts_removes_and_imports() {
    for table in Table::all("MutableHashTable", types(), &[]) {
        table.call("LookupTableInsert", &[texts(&["a", "b", "a"]), ints(&[1, 2, 3])]).unwrap();
        table.call("LookupTableRemoveV2", &[texts(&["b", "absent"])]).unwrap();
        table.call("LookupTableInsert", &[texts(&["c", "d"]), ints(&[4, 5])]).unwrap();
        assert_eq!(table.call("LookupTableExport", &[]), Ok(vec![texts(&["a", "c", "d"]), ints(&[3, 4, 5])]));
        assert_eq!(
            table.call("LookupTableFind", &[texts(&["b", "c"]), ints(&[8, 9])]),
            Ok(vec![ints(&[8, 4])])
        );
        table.call("LookupTableImport", &[texts(&["z"]), ints(&[7])]).unwrap();
        assert_eq!((table.size(), table.find(&["a", "z"])), (1, Ok(vec![-1, 7])));
    }
}

#[test]
fn values_may_be_vectors() {
    let attrs = types().with("value_shape", PartialShape::known(&[2]));
    for table in Table::all("MutableHashTableOfTensors", attrs, &[]) {
        table.call("LookupTableInsert", &[text("a"), ints(&[1, 2])]).unwrap();
        let found = table.call("LookupTableFind", &[texts(&["b", "a"]), ints(&[8, 9])]).unwrap();
        assert_eq!(found, [ints(&[8, 9, 1, 2]).reshaped(&[2, 2]).unwrap()]);
        assert_fails(table.call("LookupTableInsert", &[text("a"), ints(&[1])]), "values of shape [2]");
    }
}

#[test]
fn a_dense_table_skips_the_unused_buckets_of_a_checkpoint() {
    for table in Table::all("MutableDenseHashTable", types(), &[text(""), text("gone")]) {
        let removed = if table.version == "V2" { "gone" } else { "" };
        let buckets = [texts(&["", "a", removed, "b"]), ints(&[0, 1, 9, 2])];
        table.call("LookupTableImport", &buckets.map(|column| column.reshaped(&[4, 1]).unwrap())).unwrap();
        assert_eq!((table.size(), table.find(&["a", "b", "c"])), (2, Ok(vec![1, 2, -1])));
        assert_fails(table.find(&[removed]), "cannot be used as keys");
    }
}

#[test]
fn tables_with_one_shared_name_are_one_table() {
    let host = Host::default();
    let [first, again, other] = ["a", "a", "b"].map(|name| {
        let handle = run(&host, "HashTableV2", types().with("shared_name", name), vec![]).unwrap().remove(0);
        if let Value::Resource(resource) = handle { resource } else { panic!("{handle} is no handle") }
    });
    assert!(first == again && first != other);
}

#[test]
fn a_vocabulary_file_fills_a_table() {
    let folder = tempfile::tempdir().unwrap();
    let filled = |contents: &str, [key, value, size]: [i64; 3], keys| {
        std::fs::write(folder.path().join("words"), contents).unwrap();
        let found = Table::all("HashTable", types(), &[]).map(|mut table| {
            table.host.files = Files::in_folders(vec![folder.path().into()]);
            let attrs =
                Attrs::new().with("key_index", key).with("value_index", value).with("vocab_size", size);
            table.call_with(
                "InitializeTableFromTextFile",
                attrs.with("offset", 10),
                &[text(folder.path().join("words").to_str().unwrap())],
            )?;
            table.find(keys)
        });
        assert_eq!(found[0].as_ref().ok(), found[1].as_ref().ok());
        found[1].clone()
    };
    assert_eq!(filled("a b\r\nc\n", [-2, -1, -1], &["c", "a b"]), Ok(vec![11, 10]));
    assert_eq!(filled("7\ta\n8\tb", [1, 0, 1], &["a", "b"]), Ok(vec![7, -1]));
    assert_fails(filled("a\n\nb\n", [-2, -1, -1], &[]), "line 2 is empty");
    assert_fails(filled("a\n", [-2, -1, 2], &[]), "only 1 lines");
    assert_fails(filled("a\t1\nb\n", [0, 1, -1], &[]), "line 2 has no column 1");
}

#[test]
fn a_table_follows_a_map_and_leaves_what_it_imported_alone() {
    const WORDS: [&str; 6] = ["", "a", "b", "ab", "a word that is too long to lie inline", "c"];
    let [table, ..] = Table::all("MutableHashTable", types(), &[]);
    let (mut random, mut expected) = (fastrand::Rng::with_seed(0), std::collections::HashMap::new());
    let mut imported = Vec::new();
    for step in 0..300 {
        let words: Vec<_> = (0..random.usize(..5)).map(|_| WORDS[random.usize(..WORDS.len())]).collect();
        let ids: Vec<_> = (0..words.len() as i64).map(|position| 10 * step + position).collect();
        let given = [texts(&words), ints(&ids)];
        match random.usize(..3) {
            0 => {
                table.call("LookupTableRemoveV2", &given[..1]).unwrap();
                expected.retain(|word, _| !words.contains(word));
            }
            1 => {
                table.call("LookupTableInsert", &given).unwrap();
                expected.extend(words.iter().copied().zip(ids));
            }
            _ => {
                table.call("LookupTableImport", &given).unwrap();
                imported.push((given, [texts(&words), ints(&ids)]));
                expected = words.iter().copied().zip(ids).collect();
            }
        }
        assert_eq!(table.find(&WORDS).unwrap(), WORDS.map(|word| *expected.get(word).unwrap_or(&-1)));
        assert_eq!(table.size(), expected.len() as i64);
    }
    assert!(imported.iter().all(|(given, copy)| given == copy));
}
