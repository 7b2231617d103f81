//! Checks, variables, channels, limits and threads.

use std::time::Duration;

use parking_lot::Mutex;
use tensorkiln_cuda::Libraries;
use tensorkiln_device::{Device, DeviceTensor, ShapedBuffer};
use tensorkiln_error::{ErrorKind, Result};
use tensorkiln_hlo::{Alias, ChannelName, Connection, Context, Program, interpret};
use tensorkiln_limits::{Budget, Limits};
use tensorkiln_tensor::{DType, Shape, Tensor};

use crate::support::{Loaded, device, download, program};

fn ints(values: impl IntoIterator<Item = i32>) -> Tensor {
    Tensor::vector(values.into_iter().collect())
}

#[test]
fn the_first_check_that_fails_gives_the_interpreter_s_error() {
    let text = r#"fn(x: i32[20000]) {
        top = constant i32[20000] 100; zero = constant i32[20000] 0; below = lt x top; above = ge x zero; twice = add x x
        check below twice invalid_argument ["got ", element 0, " at ", position] @"first"
        check above x invalid_argument ["got ", summary 0 limit=3] @"second"
        return twice
    }"#;
    let loaded = Loaded::of(text);
    for wrong in [&[(17000, 150), (19000, 160), (2, -1)][..], &[], &[(1, -5)], &[]] {
        let mut values = vec![1; 20000];
        wrong.iter().for_each(|&(position, value)| values[position] = value);
        let arguments = [ints(values)];
        assert_eq!(
            loaded.run(&arguments),
            interpret(&program(text).computation, &arguments, Context::ISOLATED)
        );
    }
}

#[test]
fn a_variable_is_updated_in_place_and_only_after_its_checks() {
    let text = r#"fn(v: i32[9000], is_fine: bool[]) {
        check is_fine invalid_argument ["no"]
        next = add v v
        return next
    }"#;
    let aliases = vec![Alias { result: 0, argument: 0 }];
    let loaded = Loaded::new(device(Libraries::Never), Program { aliases, ..program(text) });
    let mut variable = DeviceTensor::upload(&loaded.device, &ints([1; 9000])).unwrap();
    let original = variable.clone();
    let mut addresses = Vec::new();
    for is_fine in [true, false, true] {
        let flag = DeviceTensor::upload(&loaded.device, &Tensor::scalar(is_fine)).unwrap();
        let mut arguments = ShapedBuffer::from_iter([variable, flag]);
        let results = loaded.executable.run(&mut arguments, Context::ISOLATED);
        assert_eq!(results.is_ok(), is_fine);
        variable = results.unwrap_or(arguments).release(0).unwrap();
        addresses.push(tensorkiln_cuda::address_of(&variable).unwrap());
    }
    assert_eq!(
        (variable.download().unwrap(), original.download().unwrap()),
        (ints([4; 9000]), ints([1; 9000]))
    );
    assert_eq!(addresses, [addresses[0]; 3]);
}

#[test]
fn a_loop_on_the_card_ends_at_a_failed_check_or_a_timeout() {
    let loaded = Loaded::of(
        r#"fn(step: i32[], limit: i32[]) {
        zero = constant i32[] 0
        i, s, l = while zero step limit fn(i: i32[], s: i32[], l: i32[]) { c = ne i l; return c } fn(i: i32[], s: i32[], l: i32[]) {
            next = add i s; fine = le next l
            check fine next invalid_argument ["jumped to ", element 0]
            return next s l
        }
        return i
    }"#,
    );
    let count = |step: i32, budget: &Budget| {
        loaded.run_in(&[Tensor::scalar(step), Tensor::scalar(10)], &Context::new(budget))
    };
    assert_eq!(count(3, Budget::UNLIMITED).unwrap_err().message(), "jumped to 12");
    let limits = Limits { timeout: Some(Duration::from_millis(50)), ..Limits::default() };
    assert_eq!(count(0, &Budget::default().within(&limits)).unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(count(2, Budget::UNLIMITED).unwrap(), [Tensor::scalar(10)]);
}

/// On a card this shows something only in a process that has not yet used the library.
#[test]
fn a_timeout_ends_a_loop_that_comes_before_a_library_s_first_call() {
    let endless = program(
        "fn(x: f32[24, 24], goes_on: bool[]) {
        y, c = while x goes_on fn(x: f32[24, 24], c: bool[]) { return c } fn(x: f32[24, 24], c: bool[]) { y = neg x; return y c }
        z = dot y y; return z
    }",
    );
    let (device, x) = (device(Libraries::Always), Tensor::from_vec(&[24, 24], vec![1f32; 576]).unwrap());
    let plan = device.plan(endless.clone(), Context::ISOLATED).unwrap().to_string();
    assert!(plan.contains("\nwait\ncuBLASLt"), "{plan}");
    let limits = Limits { timeout: Some(Duration::from_millis(50)), ..Limits::default() };
    let loaded = Loaded::new(device, endless);
    let outcome =
        loaded.run_in(&[x, Tensor::scalar(true)], &Context::new(&Budget::default().within(&limits)));
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Timeout);
}

#[test]
fn running_out_of_memory_is_an_error_after_which_all_works() {
    let loaded = Loaded::of("fn(x: i32[3]) { y = add x x; return y }");
    let most = Shape::new(DType::U8, &[crate::support::gpu().card().memory_bytes / 20 * 11]).unwrap();
    let memory = loaded.device.memory().unwrap();
    let held = memory.allocate(&most).unwrap();
    let error = memory.allocate(&most).map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ResourceExhausted, "{error}");
    assert_eq!(loaded.run(&[ints([1, 2, 3])]).unwrap(), [ints([2, 4, 6])]);

    drop(held);
    let more = Shape::new(DType::U8, &[most.len() / 11 * 14]).unwrap();
    memory.allocate(&more).expect("the idle block is given back to make room");
}

#[test]
fn strings_are_left_to_the_host() {
    let joining = program("fn(x: string[2]) { y = add x x; return y }");
    assert!(device(Libraries::Never).compile(joining, Context::ISOLATED).unwrap().home().is_none());
}

#[test]
fn large_arrays_travel_in_chunks() {
    let (loaded, values) = (Loaded::of("fn() { x = constant i32[] 1; return x }"), ints(0..1_500_001));
    assert!(download(loaded.upload(std::slice::from_ref(&values))) == [values]);
}

#[test]
fn channels_go_through_the_host() {
    struct Echo(Mutex<Vec<Tensor>>);
    impl Connection for Echo {
        fn send(&self, _: &ChannelName, value: Tensor, _: &Context) -> Result<()> {
            self.0.lock().push(value);
            Ok(())
        }

        fn recv(&self, _: &ChannelName, _: &Context) -> Result<Tensor> {
            Ok(self.0.lock().remove(0))
        }
    }
    let loaded = Loaded::of(
        r#"fn(x: i32[3]) { y = add x x; send y "c"; z = recv "c" i32[3]; w = add z x; return w }"#,
    );
    let context = Context { connection: Some(&Echo(Mutex::default())), ..*Context::ISOLATED };
    assert_eq!(loaded.run_in(&[ints([1, 2, 3])], &context).unwrap(), [ints([3, 6, 9])]);
}

#[test]
fn threads_share_an_executable() {
    let loaded = Loaded::of(
        "fn(x: i32[9000]) { s = reduce x sum [0]; b = broadcast s [9000] axes=[]; y = add x b; return y }",
    );
    std::thread::scope(|scope| {
        for value in 1..5 {
            let loaded = &loaded;
            scope.spawn(move || {
                (0..5).for_each(|_| {
                    assert!(loaded.run(&[ints([value; 9000])]).unwrap() == [ints([9001 * value; 9000])])
                })
            });
        }
    });
}
