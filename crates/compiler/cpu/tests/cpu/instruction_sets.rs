//! `TENSORKILN_ISA`. Each value is tried in a process of its own, since the environment is shared.

use tensorkiln_cpu::{CpuDevice, Isa};

use crate::support::this_test_again;

const VARIABLE: &str = "TENSORKILN_ISA";
const IS_CHILD: &str = "TENSORKILN_TEST_CHILD";

#[test]
fn the_environment_chooses_the_instruction_set() {
    if std::env::var_os(IS_CHILD).is_some() {
        let device = CpuDevice::from_environment(Some(1));
        return eprint!("{}", device.map_or_else(|error| error.to_string(), |it| it.isa().to_string()));
    }
    let chosen = |value: Option<&str>| {
        let mut child = this_test_again();
        child.env(IS_CHILD, "1");
        child.env_remove(VARIABLE).envs(value.map(|value| (VARIABLE, value)));
        String::from_utf8(child.output().unwrap().stderr).unwrap()
    };
    let names: Vec<_> = Isa::available().into_iter().map(Isa::name).collect();
    for name in &names {
        assert_eq!(chosen(Some(&name.to_uppercase())), *name);
    }
    let default = names[names.len() - 1];
    assert_eq!([chosen(None), chosen(Some(""))], [default; 2]);
    let refusal = chosen(Some("mmx"));
    assert!(
        refusal.contains("TENSORKILN_ISA is \"mmx\"") && refusal.contains(&names.join(", ")),
        "{refusal}"
    );
}
