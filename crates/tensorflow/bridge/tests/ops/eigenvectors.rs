//! An eigenvector's phase is free, so a table cannot say what `Eig` gives.

use tensorkiln_tensor::C128;

use crate::graph::{Device, Inputs, build};
use crate::notation::{Case, Input};

#[test]
fn each_column_has_length_one_and_belongs_to_its_eigenvalue() {
    for matrices in [
        "f64:[[[1,-2,0],[2,1,1],[0.5,0,3]],[[3,0,0],[1,1,0],[4,5,2]]]",
        "c128:[[[9,1j,0],[2,1-4j,1],[0.5,3,0]],[[1,2,3j],[0,-7,1],[0,0,2j]]]",
    ] {
        let line = format!("Eig Tout=c128 {matrices} -> error");
        let call = Case::parse(&line).unwrap().call;
        let Input::Tensor(given) = &call.inputs[0] else { panic!("the input is a tensor") };
        let a = match given.as_slice::<C128>() {
            Ok(elements) => elements.to_vec(),
            Err(_) => given.to_f64s().unwrap().into_iter().map(C128::from).collect(),
        };
        let graph = build(&call, Inputs::Fed).unwrap();
        let results = graph.run(&graph.session(Device::Cpu).unwrap()).unwrap();
        let [values, vectors] = [0, 1].map(|output| results[output].as_slice::<C128>().unwrap());
        for (number, value) in values.iter().enumerate() {
            let start = number / 3 * 9;
            let vector = [0, 1, 2].map(|row| vectors[start + 3 * row + number % 3]);
            assert!((vector.iter().map(C128::norm_sqr).sum::<f64>() - 1.0).abs() < 1e-12);
            for row in 0..3 {
                let image: C128 = (0..3).map(|column| a[start + 3 * row + column] * vector[column]).sum();
                assert!((image - value * vector[row]).norm() < 1e-12, "{matrices}, eigenvalue {number}");
            }
        }
    }
}
