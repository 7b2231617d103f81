//! The bucket arrays here are those that TensorFlow 2.22 exports after the same steps.

use tensorkiln_graph::Attrs;
use tensorkiln_host::Host;
use tensorkiln_tensor::{DType, Tensor};
use tensorkiln_value::Value;

use crate::{run, text, texts};

/// A table of four buckets at first, whose values are `i64`.
struct Table {
    host: Host,
    handle: Value,
    attrs: Attrs,
}

impl Table {
    fn new(empty: Tensor, deleted: Tensor) -> Self {
        let names = [["key_dtype", "value_dtype"], ["Tin", "Tout"], ["Tkeys", "Tvalues"]];
        let attrs =
            names.into_iter().fold(Attrs::new().with("initial_num_buckets", 4), |attrs, [key, value]| {
                attrs.with(key, empty.dtype()).with(value, DType::I64)
            });
        let (host, marks) = (Host::default(), vec![empty.into(), deleted.into()]);
        let handle = run(&host, "MutableDenseHashTableV2", attrs.clone(), marks).unwrap().remove(0);
        Self { host, handle, attrs }
    }

    fn call(&self, op: &str, inputs: &[Tensor]) -> Vec<Tensor> {
        let inputs = std::iter::once(self.handle.clone()).chain(inputs.iter().cloned().map(Value::from));
        let outputs = run(&self.host, &format!("LookupTable{op}V2"), self.attrs.clone(), inputs.collect());
        outputs.unwrap().into_iter().map(|output| output.into_tensor().unwrap()).collect()
    }
}

fn ints(values: &[i64]) -> Tensor {
    Tensor::vector(values.to_vec())
}

fn rows(count: usize, elements: Tensor) -> Tensor {
    elements.reshaped(&[count, elements.len() / count]).unwrap()
}

#[test]
fn keys_of_each_kind_are_exported_in_tensorflows_buckets() {
    let check = |table: Table, keys: Tensor, key_buckets: Tensor, value_buckets: [i64; 8]| {
        table.call("Insert", &[keys, ints(&[1, 2, 3, 4, 5])]);
        assert_eq!(table.call("Export", &[]), [rows(8, key_buckets), rows(8, ints(&value_buckets))]);
    };
    for dtype in [DType::I32, DType::I64] {
        let typed = |dims: &[usize], values: &[i64]| Tensor::from_i64s(dtype, dims, values).unwrap();
        check(
            Table::new(typed(&[], &[-1]), typed(&[], &[-2])),
            typed(&[5], &[3, 11, -5, 19, 4]),
            typed(&[8], &[-1, 19, -1, 3, 11, 4, -5, -1]),
            [0, 4, 0, 1, 2, 5, 3, 0],
        );
    }
    check(
        Table::new(text(""), text("-")),
        texts(&["a", "b", "c", "d", "e"]),
        texts(&["", "", "b", "d", "a", "c", "", "e"]),
        [0, 0, 2, 4, 1, 3, 0, 5],
    );
    check(
        Table::new(ints(&[0, 0]), ints(&[0, 1])),
        rows(5, ints(&[1, 2, 2, 1, -3, 4, 5, 5, 0, 7])),
        ints(&[5, 5, 0, 0, 0, 0, 1, 2, 2, 1, 0, 0, -3, 4, 0, 7]),
        [4, 0, 0, 1, 2, 0, 3, 5],
    );
    check(
        Table::new(texts(&["", ""]), texts(&["-", ""])),
        rows(5, texts(&["a", "b", "b", "a", "c", "", "", "c", "d", "d"])),
        texts(&["", "", "", "", "b", "a", "", "c", "", "", "a", "b", "d", "d", "c", ""]),
        [0, 0, 2, 4, 0, 1, 5, 3],
    );
}

#[test]
fn a_list_of_entries_is_imported_whole_and_exported_with_room_to_spare() {
    let table = Table::new(Tensor::scalar(-1i64), Tensor::scalar(-2i64));
    assert_eq!(table.call("Export", &[])[0], rows(4, ints(&[-1; 4])));
    table.call("Import", &[rows(4, ints(&[3, 2, 1, 0])), rows(4, ints(&[8, 7, 6, 5]))]);
    let expected = [[0, 1, 2, 3, -1, -1, -1, -1], [5, 6, 7, 8, 0, 0, 0, 0]];
    assert_eq!(table.call("Export", &[]), expected.map(|buckets| rows(8, ints(&buckets))));
}

/// Inserting 3 and 7, removing 3 and inserting 7 again leaves this.
#[test]
fn of_a_key_that_tensorflow_holds_twice_the_one_that_it_finds_counts() {
    for (key, keys, values) in [(7i64, [7, -1, -1, 7], [2, 0, 0, 9]), (4, [4, 4, -1, -1], [9, 2, 0, 0])] {
        let table = Table::new(Tensor::scalar(-1i64), Tensor::scalar(-2i64));
        table.call("Import", &[rows(4, ints(&keys)), rows(4, ints(&values))]);
        assert_eq!(table.call("Find", &[ints(&[key]), Tensor::scalar(0i64)]), [ints(&[9])]);
    }
}
