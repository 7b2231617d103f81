//! A 3x3 filter in the two forms that tiles need: transformed, and packed for plain sums.

use std::iter::zip;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use tensorkiln_codegen::{Strided, Walk};
use tensorkiln_error::Result;
use tensorkiln_kernels::pack::Panels;
use tensorkiln_kernels::winograd::{INPUTS, POINTS, Real};
use tensorkiln_kernels::{Depth, Isa};
use tensorkiln_limits::{Budget, Charge, Memo};

use super::fitness::Shares;
use super::{TAPS, point_stride};
use crate::memory::Pages;
use crate::pool::Pool;
use crate::products::grid::panels_part;
use crate::products::weights::{Constant, Layout};
use crate::setup::Setup;
use crate::stored::Staging;
use crate::weak_cache::WeakCache;
use crate::workspace::{Address, Workspace};

pub(super) struct Filter<T> {
    isa: Isa,
    /// Where the taps are, with the channels within each, and where the features are.
    rows: Vec<isize>,
    columns: Vec<isize>,
    /// The terms of a plain sum in a tile's pixels, and the rows in that order.
    pub plain_depth: Depth,
    plain_rows: Vec<isize>,
    source: Source<T>,
}

enum Source<T> {
    Constant(Arc<Forms<T>>),
    /// A view of a constant that had to be copied. Each task packs its own columns.
    Copied(Address),
}

/// What all executables share of a constant filter.
pub(crate) struct Forms<T> {
    constant: Constant,
    /// Absent if the filter is not [fit](super::fitness).
    transformed: Option<Transformed<T>>,
    /// Made when a tile first needs it, which with most inputs none does.
    plain: Memo<(Pages, Charge)>,
}

/// A type whose constant filters are found again by their address and layout.
pub(crate) trait Shared: Real {
    fn forms() -> &'static WeakCache<(usize, Layout), Forms<Self>>;
}

macro_rules! shared {
    ($($type:ty),*) => {$(
        impl Shared for $type {
            fn forms() -> &'static WeakCache<(usize, Layout), Forms<Self>> {
                static FORMS: WeakCache<(usize, Layout), Forms<$type>> = WeakCache::new();
                &FORMS
            }
        }
    )*};
}

shared!(f32, f64);

/// # Safety
/// As for [`tensorkiln_kernels::pack::pack`].
unsafe fn pack<T: Real>(isa: Isa, source: *const T, rows: &[isize], columns: &[isize], panels: *mut T) {
    // SAFETY: the caller's promise.
    unsafe { T::PACK(isa, source, rows, columns, Panels { start: panels, terms: rows.len() }) }
}

/// The weights as `f32`, in which their fitness is judged. Nothing, if one is too small for that.
fn narrowed<T: Real>(weights: &[T]) -> Option<Vec<f32>> {
    let narrow: Vec<f32> = weights.iter().map(|&weight| weight.into() as f32).collect();
    let lost = zip(weights, &narrow).filter(|&(&wide, &narrow)| narrow == 0.0 && wide != T::default());
    (lost.count() == 0).then_some(narrow)
}

pub(super) struct Transformed<T> {
    /// `[point, panel, channel, column in panel]`.
    memory: Pages,
    pub point_stride: usize,
    pub channel_weights: Vec<T>,
    _charge: Charge,
}

impl<T> Transformed<T> {
    pub fn panels(&self, column: usize) -> *const T {
        self.memory.as_ptr().cast::<T>().wrapping_add(column * self.channel_weights.len())
    }
}

impl<T: Shared> Filter<T> {
    pub fn new(setup: &mut Setup, operand: &Strided) -> Result<Self> {
        let (isa, walks) = (setup.isa, vec![Walk::nested(&operand.axes[..3]), operand.axes[3].clone()]);
        let (rows, columns) = (walks[0].table(setup.budget)?, walks[1].table(setup.budget)?);
        let channels = operand.axes[2].len();
        let window = Walk::new(&[3, 3 * channels], &[(INPUTS * channels) as isize, 1]);
        let (plain_depth, order) = Depth::reordered(&window.table(setup.budget)?);
        let plain_rows = order.iter().map(|&term| rows[term]).collect();
        let source = Source::Copied(Address { base: Address::ABSOLUTE, offset: 0 });
        let filter = Self { isa, rows, columns, plain_depth, plain_rows, source };
        let Some(constant) = Constant::of(setup, operand) else {
            let address = setup.address(operand.buffer, operand.offset * size_of::<T>());
            return Ok(Self { source: Source::Copied(address), ..filter });
        };
        let key = (constant.identity(), Layout::new("winograd", walks, vec![T::panel_width(isa)]));
        let forms = T::forms().get_or_make(key, |_| {
            Ok(Forms { transformed: filter.transform(setup, &constant)?, constant, plain: Memo::default() })
        })?;
        if forms.transformed.is_none() || !setup.may_fail {
            filter.plain_form(&forms, &mut setup.staging, setup.pool, setup.budget)?;
        }
        Ok(Self { source: Source::Constant(forms), ..filter })
    }

    pub fn transformed(&self) -> Option<&Transformed<T>> {
        if let Source::Constant(forms) = &self.source { forms.transformed.as_ref() } else { None }
    }

    /// The elements of scratch memory that [`Self::plain_panels`] needs.
    pub fn spare_len(&self) -> usize {
        if matches!(self.source, Source::Copied(_)) { self.rows.len() * self.padded_features() } else { 0 }
    }

    /// The panels of some columns, for plain sums.
    ///
    /// # Safety
    /// As for a step. `spare` has room for [`Self::spare_len`].
    pub unsafe fn plain_panels(
        &self,
        workspace: &Workspace,
        columns: Range<usize>,
        spare: *mut T,
    ) -> Result<*const T> {
        match &self.source {
            Source::Constant(forms) => {
                let memory = self.plain_form(
                    forms,
                    &mut Staging::default(),
                    workspace.pool,
                    workspace.context.budget,
                )?;
                Ok(memory.as_ptr().cast::<T>().wrapping_add(columns.start * self.rows.len()))
            }
            Source::Copied(address) => {
                // SAFETY: the caller's promise.
                unsafe {
                    pack(self.isa, workspace.at(*address), &self.plain_rows, &self.columns[columns], spare)
                };
                Ok(spare)
            }
        }
    }

    fn padded_features(&self) -> usize {
        self.columns.len().next_multiple_of(T::panel_width(self.isa))
    }

    fn plain_form<'a>(
        &self,
        forms: &'a Forms<T>,
        staging: &mut Staging,
        pool: &Pool,
        budget: &Budget,
    ) -> Result<&'a Pages> {
        let make = || {
            let bytes = self.rows.len() * self.padded_features() * size_of::<T>();
            let (charge, memory) = (budget.charge(bytes)?, Pages::new(bytes)?);
            let packing = forms.constant.packing(&memory, staging, pool)?;
            // SAFETY: the tables stay inside the constant, and the memory has room for all the panels.
            unsafe {
                pack::<T>(self.isa, packing.source(), &self.plain_rows, &self.columns, packing.target())
            };
            Ok((memory, charge))
        };
        forms.plain.get_or_make(make).map(|(memory, _)| memory)
    }

    /// Nothing, if the filter turns out not to be fit.
    fn transform(&self, setup: &mut Setup, constant: &Constant) -> Result<Option<Transformed<T>>> {
        let (isa, width) = (self.isa, T::panel_width(self.isa));
        let (panels, panel_len) = (self.padded_features() / width, self.rows.len() / TAPS * width);
        let point_stride = point_stride::<T>(panels * panel_len);
        let bytes = POINTS * point_stride * size_of::<T>();
        let (_charge, memory) = (setup.budget.charge(bytes)?, Pages::new(bytes)?);
        let packing = constant.packing(&memory, &mut setup.staging, setup.pool)?;
        let mut shares: Vec<OnceLock<Shares>> = (0..panels).map(|_| OnceLock::new()).collect();
        setup.pool.run(panels, &|panel, _| {
            let columns = &self.columns[panels_part(self.columns.len(), width, panels, panel)];
            let mut taps = vec![T::default(); TAPS * panel_len];
            // SAFETY: the tables stay inside the constant, and `taps` holds one panel of every tap.
            unsafe { pack(isa, packing.source(), &self.rows, columns, taps.as_mut_ptr()) };
            let Some(own) = narrowed(&taps).and_then(|taps| Shares::of_panel(&taps, width, columns.len()))
            else {
                return;
            };
            shares[panel].get_or_init(|| own);
            let target = packing.target::<T>().wrapping_add(panel * panel_len);
            // SAFETY: each task fills a panel of its own at every point.
            unsafe { T::transform_filter(isa, taps.as_ptr(), panel_len, target, point_stride) };
        });
        let shares: Option<Vec<_>> = shares.iter_mut().map(OnceLock::take).collect();
        let channel_weights =
            shares.and_then(|all| all.into_iter().reduce(Shares::merged)?.channel_weights());
        Ok(channel_weights.map(|channel_weights| Transformed {
            memory,
            point_stride,
            channel_weights: channel_weights.into_iter().map(|weight| T::nearest(weight.into())).collect(),
            _charge,
        }))
    }
}
