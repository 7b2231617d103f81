//! A device with memory of its own, whose copies finish in the background.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use parking_lot::{Mutex, RwLock};
use tensorkiln_device::{
    Buffer, Device, DeviceName, DeviceTensor, Download, Event, Executable, Interface, Interpreter, Memory,
    ShapedBuffer, VirtualDevice,
};
use tensorkiln_error::{Result, internal};
use tensorkiln_hlo::{Context, Program, interpret};
use tensorkiln_limits::Budget;
use tensorkiln_runtime::SessionOptions;
use tensorkiln_tensor::{Shape, Tensor};

use crate::builder::{I32, Model, Nodes, int, ints, name};

struct Card {
    name: DeviceName,
    /// Each block holds a clone.
    blocks: Arc<()>,
    /// No copy finishes while this is locked for writing.
    bus: Arc<RwLock<()>>,
    is_broken: AtomicBool,
    work: Mutex<Vec<JoinHandle<()>>>,
    uploads: AtomicUsize,
    downloads: AtomicUsize,
}

struct Allocation {
    contents: OnceLock<Result<Tensor>>,
    _counted: Arc<()>,
}

impl Event for Allocation {
    fn wait(&self) -> Result<()> {
        self.contents.wait().clone().map(drop)
    }
}

fn contents(buffer: &Buffer, shape: &Shape) -> Result<Tensor> {
    buffer.memory::<Arc<Allocation>>()?.contents.wait().clone()?.reshaped(shape.dims())
}

impl Card {
    fn new() -> (Arc<Self>, Arc<dyn Device>) {
        let card = Arc::new(Self {
            name: DeviceName::new("GPU", 0),
            blocks: Arc::default(),
            bus: Arc::default(),
            is_broken: false.into(),
            work: Mutex::default(),
            uploads: 0.into(),
            downloads: 0.into(),
        });
        (card.clone(), card)
    }

    fn fill(
        &self,
        shape: &Shape,
        source: impl FnOnce() -> Result<Tensor> + Send + 'static,
    ) -> Result<Buffer> {
        let buffer = self.allocate(shape)?;
        let block = buffer.memory::<Arc<Allocation>>()?.clone();
        let (target, bus, is_broken) = (block.clone(), self.bus.clone(), self.is_broken.load(SeqCst));
        self.work.lock().push(thread::spawn(move || {
            drop(bus.read());
            target
                .contents
                .get_or_init(|| if is_broken { Err(internal!("bus error")) } else { source()?.copied() });
        }));
        Ok(buffer.written_by(block))
    }

    fn live_blocks(&self) -> usize {
        self.sync().unwrap();
        Arc::strong_count(&self.blocks) - 1
    }

    /// Uploads and downloads since the last time.
    fn traffic(&self) -> (usize, usize) {
        (self.uploads.swap(0, SeqCst), self.downloads.swap(0, SeqCst))
    }
}

impl Device for Card {
    fn name(&self) -> &DeviceName {
        &self.name
    }

    fn memory(&self) -> Option<&dyn Memory> {
        Some(self)
    }

    fn compile(self: Arc<Self>, program: Program, _: &Context) -> Result<Box<dyn Executable>> {
        Ok(Box::new(CardExecutable {
            device: self.clone(),
            card: self,
            interface: Interface::of(&program),
            program,
        }))
    }
}

impl Memory for Card {
    fn allocate(&self, shape: &Shape) -> Result<Buffer> {
        assert!(!shape.is_empty());
        Ok(Buffer::new(Arc::new(Allocation { contents: OnceLock::new(), _counted: self.blocks.clone() })))
    }

    fn copy_to_device(&self, source: &Tensor) -> Result<Buffer> {
        self.uploads.fetch_add(1, SeqCst);
        let held = source.clone();
        self.fill(source.shape(), || Ok(held))
    }

    fn copy_to_host(&self, source: &Buffer, shape: &Shape) -> Result<Download> {
        self.downloads.fetch_add(1, SeqCst);
        let (source, shape) = (source.clone(), shape.clone());
        Ok(Box::new(move || contents(&source, &shape)?.copied()))
    }

    fn copy_within(&self, source: &Buffer, shape: &Shape) -> Result<Buffer> {
        let held = (source.clone(), shape.clone());
        self.fill(shape, move || contents(&held.0, &held.1))
    }

    fn sync(&self) -> Result<()> {
        self.work.lock().drain(..).try_for_each(|work| work.join().map_err(|_| internal!("a copy panicked")))
    }
}

struct CardExecutable {
    card: Arc<Card>,
    /// The same card.
    device: Arc<dyn Device>,
    interface: Interface,
    program: Program,
}

impl Executable for CardExecutable {
    fn run(&self, arguments: &mut ShapedBuffer, context: &Context) -> Result<ShapedBuffer> {
        self.interface.accept(arguments, context.budget)?;
        let read = |array: &DeviceTensor| match array.buffer() {
            Some(buffer) => contents(buffer, array.shape()),
            None => Tensor::zeros(array.shape().clone()),
        };
        let values = arguments.arrays().map(read).collect::<Result<Vec<_>>>()?;
        let results = interpret(&self.program.computation, &values, context)?;
        let mut outputs = ShapedBuffer::default();
        for (tensor, reused) in std::iter::zip(results, self.program.reused_arguments()) {
            let shape = tensor.shape().clone();
            let array = DeviceTensor::new(&self.device, &shape, |_| self.card.fill(&shape, || Ok(tensor)))?;
            match reused {
                Some(argument) => *arguments.get_mut(argument)? = array,
                None => outputs.push(array),
            }
        }
        self.interface.deliver(arguments, outputs)
    }

    fn home(&self) -> Option<&Arc<dyn Device>> {
        Some(&self.device)
    }
}

fn load_on(device: &Arc<dyn Device>, graph: Nodes) -> Model {
    graph.load_with(SessionOptions { accelerator: Some(device.clone()), ..SessionOptions::default() })
}

#[test]
fn copies_return_before_they_finish_and_report_their_errors_later() {
    let (card, device) = Card::new();
    let held_up = card.bus.write();
    let copy = DeviceTensor::upload(&device, &ints([1, 2])).unwrap().copy_to(&device).unwrap();
    drop(held_up);
    assert_eq!(copy.download().unwrap(), ints([1, 2]));

    card.is_broken.store(true, SeqCst);
    let failed = DeviceTensor::upload(&device, &ints([3])).unwrap();
    assert_eq!(failed.wait().unwrap_err().message(), "bus error");
    assert_eq!(
        failed.download().unwrap_err().message(),
        "cannot copy i32[1] from /device:GPU:0 to host: bus error"
    );
}

#[test]
fn a_shaped_buffer_frees_what_it_has_not_released() {
    let (card, device) = Card::new();
    let array = |len| DeviceTensor::upload(&device, &ints(0..len)).unwrap();
    let mut tuple: ShapedBuffer = [array(1), array(2), array(0)].into_iter().collect();
    assert_eq!(tuple.to_string(), "(i32[1], i32[2], i32[0])");
    assert_eq!(tuple.get(2).unwrap().shape().to_string(), "i32[0]");
    assert!(tuple.get(3).is_err() && tuple.release(3).is_err());
    assert_eq!(card.live_blocks(), 2, "the empty array has no buffer");

    let released = tuple.release(1).unwrap();
    assert_eq!(tuple.to_string(), "(i32[1], released, i32[0])");
    assert!(tuple.release(1).is_err());
    drop(tuple);
    assert_eq!(card.live_blocks(), 1);
    assert_eq!(released.download().unwrap(), ints([0, 1]));
    drop(released);
    assert_eq!(card.live_blocks(), 0);
}

#[test]
fn a_virtual_device_shares_its_buffers() {
    let device: Arc<dyn Device> =
        Arc::new(VirtualDevice { name: DeviceName::new("TPU", 0), host: Arc::new(Interpreter::default()) });
    let source = ints([1, 2]);
    let back = DeviceTensor::upload(&device, &source).unwrap().copy_to(&device).unwrap().download().unwrap();
    assert_eq!(back.as_ptr(), source.as_ptr());
    assert!(device.memory().is_none());
    assert_eq!(&*device.name().kind, "TPU");
}

#[test]
fn tensors_stay_on_the_device_between_calls() {
    let ((card, device), mut g) = (Card::new(), Nodes::default());
    let x = g.input(I32);
    let y = g.with_int("Mul", x, 2);
    let model = load_on(&device, g);
    assert_eq!(model.fetch(&[(x, ints([1, 2]))], y), ints([2, 4]));
    assert_eq!(card.traffic(), (1, 1));

    let double = model.session.prepare(&[&name(x)], &[&name(y)], &[], Budget::UNLIMITED).unwrap();
    let mut values = vec![DeviceTensor::upload(&device, &ints([1, 2])).unwrap()];
    for _ in 0..3 {
        values = double.call_on_device(values, Context::ISOLATED).unwrap();
    }
    assert_eq!(card.traffic(), (1, 0));
    assert_eq!(values.remove(0).download().unwrap(), ints([8, 16]));
    assert_eq!(card.live_blocks(), 0);
}

#[test]
fn host_ops_and_sizes_get_their_inputs_from_the_device() {
    let ((_, device), mut g) = (Card::new(), Nodes::default());
    let x = g.input(I32);
    let squares = g.op("Square", &[x]);
    let distinct = g.op("Unique", &[squares]);
    let (zero, one) = (g.int(0), g.int(1));
    let total = g.op("Sum", &[distinct, zero]);
    let range = g.op("Range", &[zero, total, one]);
    let model = load_on(&device, g);
    for (given, len) in [([1, -1, 2], 5), ([1, 1, 1], 1), ([2, 1, 2], 5), ([0, 0, 0], 0)] {
        assert_eq!(model.fetch(&[(x, ints(given))], range), ints(0..len));
    }
}

#[test]
fn a_variable_stays_on_the_device_and_a_failed_copy_leaves_it_whole() {
    let ((card, device), mut g) = (Card::new(), Nodes::default());
    let (x, variable) = (g.input(I32), g.variable(I32));
    let (assign, add) =
        (g.op("AssignVariableOp", &[variable, x]), g.op("AssignAddVariableOp", &[variable, x]));
    let read = g.read(variable, I32);
    let model = load_on(&device, g);
    model.run(&[(x, int(1))], &[], &[assign]).unwrap();
    model.run(&[(x, int(2))], &[], &[add]).unwrap();
    card.traffic();
    model.run(&[(x, int(3))], &[], &[add]).unwrap();
    assert_eq!(card.traffic(), (1, 0), "only the input travels");
    card.is_broken.store(true, SeqCst);
    assert!(model.run(&[(x, int(4))], &[], &[add]).unwrap_err().to_string().contains("bus error"));
    assert_eq!(model.fetch(&[], read), int(6));
}
