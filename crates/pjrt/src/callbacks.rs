//! Calls from compiled code to the host. Each has a channel, which [`CallbackSite`] describes.

use std::iter::zip;
use std::mem::take;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tensorkiln_error::{Result, ensure, internal};
use tensorkiln_hlo::{ChannelName, Connection, Context};
use tensorkiln_stablehlo::CallbackSite;
use tensorkiln_tensor::{Shape, Tensor};

use crate::{Callback, Host};

/// Each function, with the shapes of its results.
pub(crate) struct Callbacks(FxHashMap<ChannelName, (Box<dyn Callback>, Vec<Shape>)>);

impl Callbacks {
    pub fn new(host: &dyn Host, sites: Vec<CallbackSite>) -> Result<Self> {
        let find = |site: CallbackSite| Ok((site.channel, (host.callback(site.number)?, site.results)));
        sites.into_iter().map(find).collect::<Result<_>>().map(Self)
    }

    pub fn exchange(&self) -> Exchange<'_> {
        Exchange { callbacks: self, arguments: Mutex::default(), results: Mutex::default() }
    }
}

/// The arrays that are on their way in one run. Effects are in order, so they all belong to one call.
pub(crate) struct Exchange<'a> {
    callbacks: &'a Callbacks,
    arguments: Mutex<Vec<Tensor>>,
    /// The last first.
    results: Mutex<Vec<Tensor>>,
}

impl Connection for Exchange<'_> {
    fn send(&self, _: &ChannelName, argument: Tensor, _: &Context) -> Result<()> {
        self.arguments.lock().push(argument);
        Ok(())
    }

    fn recv(&self, channel: &ChannelName, _: &Context) -> Result<Tensor> {
        if let Some(result) = self.results.lock().pop() {
            return Ok(result);
        }
        let (callback, shapes) =
            self.callbacks.0.get(channel).ok_or_else(|| internal!("no callback serves {channel:?}"))?;
        let arguments = take(&mut *self.arguments.lock());
        let arguments: Vec<_> = arguments.iter().map(Tensor::as_bytes).collect::<Result<_>>()?;
        let results = tensorkiln_cpu::with_subnormals(|| callback.call(&arguments))?;
        ensure!(
            results.len() == shapes.len(),
            "a callback gave {} results, not {}",
            results.len(),
            shapes.len()
        );
        let tensors =
            zip(shapes, results).rev().map(|(shape, bytes)| Tensor::from_bytes(shape.clone(), &bytes));
        *self.results.lock() = tensors.collect::<Result<_>>()?;
        Ok(Tensor::scalar(true))
    }
}
