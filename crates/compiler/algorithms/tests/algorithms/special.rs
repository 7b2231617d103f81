use tensorkiln_algorithms::Algorithm;
use tensorkiln_algorithms::Special::{self, *};
use tensorkiln_tensor::Tensor;

use crate::run;

/// From SciPy 1.17, on each side of every change of method. The slopes are its quadrature of their integrals.
const VALUES: &[(Special, &[f64], f64)] = &[
    (Digamma, &[1e-8], -1.00000000577216e8),
    (Digamma, &[0.3], -3.50252422220013),
    (Digamma, &[7.5], 1.94675748424609),
    (Digamma, &[1000000.0], 1.38155100579642e1),
    (Digamma, &[-2.25], 4.15858356465797),
    (Polygamma, &[1.0, 0.1], 1.01433299150793e2),
    (Polygamma, &[2.0, 30.0], -1.14876520372860e-3),
    (Polygamma, &[9.0, 2.5], 3.94907215698849e1),
    (Polygamma, &[50.0, 40.0], -8.41733395282801e-18),
    (Zeta, &[1.0001, 1.0], 1.00005772229475e4),
    (Zeta, &[2.0, 0.001], 1.00000164253320e6),
    (Zeta, &[3.0, -2.25], -6.19484748870301e1),
    (Zeta, &[2.0, -7.5], 9.74476628217043),
    (Zeta, &[30.0, 20.0], 1.21985430729369e-39),
    (Zeta, &[90.0, 80.0], 7.85734602585656e-172),
    (Zeta, &[4.5, 1000000000.0], 9.03507904486390e-33),
    (LowerGamma, &[0.01, 0.5], 9.94373243806033e-1),
    (LowerGamma, &[0.5, 1.01], 8.44760858465239e-1),
    (LowerGamma, &[3.0, 2.0], 3.23323583816937e-1),
    (LowerGamma, &[3.0, 9.0], 9.93767804893623e-1),
    (LowerGamma, &[40.0, 35.0], 2.19809554825318e-1),
    (LowerGamma, &[40.0, 90.0], 9.99999998851920e-1),
    (LowerGamma, &[20.0, 0.1], 3.73696036800892e-39),
    (UpperGamma, &[0.01, 0.5], 5.62675619396718e-3),
    (UpperGamma, &[0.5, 1.01], 1.55239141534761e-1),
    (UpperGamma, &[3.0, 2.0], 6.76676416183063e-1),
    (UpperGamma, &[3.0, 9.0], 6.23219510637732e-3),
    (UpperGamma, &[40.0, 35.0], 7.80190445174682e-1),
    (UpperGamma, &[40.0, 90.0], 1.14808038014829e-9),
    (UpperGamma, &[1000.0, 1020.0], 2.61472815519889e-1),
    (LowerGammaSlope, &[1e-14, 1.0], -2.1938393439552e-1),
    (LowerGammaSlope, &[0.01, 0.5], -5.65545911715258e-1),
    (LowerGammaSlope, &[0.5, 1.01], -3.85782064451132e-1),
    (LowerGammaSlope, &[3.0, 2.0], -2.31848672043990e-1),
    (LowerGammaSlope, &[3.0, 9.0], -8.69546641974252e-3),
    (LowerGammaSlope, &[40.0, 35.0], -4.80011964148027e-2),
    (LowerGammaSlope, &[40.0, 90.0], -9.66937705640346e-10),
    (GammaSampleSlope, &[0.5, 1.01], 1.88675314585086),
    (GammaSampleSlope, &[3.0, 2.0], 8.56571422097807e-1),
    (GammaSampleSlope, &[3.0, 9.0], 1.73975541206388),
    (GammaSampleSlope, &[40.0, 35.0], 9.38621020277786e-1),
    (IncompleteBeta, &[1e-9, 2.0, 0.3], 9.99999999496027e-1),
    (IncompleteBeta, &[0.5, 0.5, 0.9], 7.95167235300867e-1),
    (IncompleteBeta, &[2.0, 3.0, 0.1], 5.23000000000000e-2),
    (IncompleteBeta, &[30.0, 2.0, 0.5], 1.49011611938477e-8),
    (IncompleteBeta, &[300.0, 400.0, 0.45], 8.73825028673427e-1),
    (InverseErf, &[1e-20], 8.86226925452758e-21),
    (InverseErf, &[0.249], 2.24379872323085e-1),
    (InverseErf, &[-0.25], -2.25312055012178e-1),
    (InverseErf, &[0.9], 1.16308715367667),
    (InverseErf, &[0.999999999999], 5.04203189857270),
    (NormalQuantile, &[1e-300], -3.70470962993612e1),
    (NormalQuantile, &[1e-5], -4.26489079392282),
    (NormalQuantile, &[0.4999], -2.50662830088008e-4),
    (NormalQuantile, &[0.975], 1.95996398454005),
    (ScaledBesselI0, &[0.0], 1.00000000000000),
    (ScaledBesselI0, &[-3.0], 2.43000354161825e-1),
    (ScaledBesselI0, &[19.9], 9.00085888643896e-2),
    (ScaledBesselI0, &[20.1], 8.95537636206134e-2),
    (ScaledBesselI0, &[100000.0], 1.26156783797678e-3),
    (ScaledBesselI1, &[1e-9], 4.99999999500000e-10),
    (ScaledBesselI1, &[-3.0], -1.96826713297301e-1),
    (ScaledBesselI1, &[19.9], 8.77171021317061e-2),
    (ScaledBesselI1, &[20.1], 8.72968518432016e-2),
    (ScaledBesselK0, &[1e-30], 6.91934843054798e1),
    (ScaledBesselK0, &[0.7], 1.33012365624206),
    (ScaledBesselK0, &[6.0], 5.01863130862140e-1),
    (ScaledBesselK0, &[10000.0], 1.25329847176993e-2),
    (ScaledBesselK1, &[1e-30], 1.00000000000000e30),
    (ScaledBesselK1, &[0.7], 2.11501131284805),
    (ScaledBesselK1, &[6.0], 5.42175910277134e-1),
    (ScaledBesselK1, &[10000.0], 1.25336113512705e-2),
];

#[test]
fn special_functions_have_eleven_good_digits() {
    for &(function, arguments, expected) in VALUES {
        let operands: Vec<_> = arguments.iter().map(|&x| Tensor::scalar(x)).collect();
        let [result] = run(Algorithm::Special(function), &operands.iter().collect::<Vec<_>>());
        let got: f64 = result.to_scalar().unwrap();
        assert!(
            (got - expected).abs() <= 1e-11 * expected.abs(),
            "{function:?}{arguments:?} is {got}, not {expected}"
        );
    }
}

/// TensorFlow 2.22's CPU kernel gave this. XLA's is 0.5558.
#[test]
fn the_incomplete_gamma_function_rounds_as_the_cpu_kernel_does() {
    let operands = [Tensor::scalar(12_236.77f32), Tensor::scalar(12_253.655f32)];
    let [result] = run(Algorithm::Special(LowerGamma), &operands.each_ref());
    assert!((result.to_scalar::<f32>().unwrap() - 0.566_133_86).abs() < 1e-5, "{result:?}");
}
