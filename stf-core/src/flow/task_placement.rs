//! Tasks that have a place, a body for GPUs or private copies.

use std::sync::{Arc, OnceLock};

use super::forecast::Demand;
use super::host_task::Views;
use super::runtime::Purpose;
use super::{Flow, Handle, Outcome, Place, Task};
use crate::backend::cuda::{Cuda, Library, LibraryBody};
use crate::data::{Access, AccessList, Accesses, Loan, Mode, Owner};
use crate::error::{Error, Result, TaskLabel, UserError, bail};
use crate::executor::Options;
use crate::graph::Action;
use crate::replay::{Body, Step, Venue};
use crate::sync::Mutex;
use crate::timeline::Meter;
use crate::unwind::Guarded;

/// What a [`cuda`](Task::cuda) body gets for the accesses `A`.
pub type GpuViews<'a, A> = <<A as Accesses>::Loan as Loan>::OnGpu<'a>;

/// What few tasks have.
#[derive(Default)]
pub(super) struct Details {
    pub place: Option<Place>,
    flops: u64,
    pub cuda: Option<LibraryBody>,
    needs_gpu: bool,
    /// Whether the `cuda` body has any.
    has_captures: bool,
    rank: Option<usize>,
}

/// Where a task with details, a policy or private copies goes.
#[derive(Default)]
pub(super) struct Arrangement {
    /// If it has been submitted to a GPU.
    pub handle: Option<Handle>,
    pub flops: u64,
    pub venue: Venue,
    pub meter: Option<Meter>,
    /// Alive until the task is submitted.
    pub private_copies: Vec<Arc<Owner>>,
}

impl<A, F, O> Task<A, F, O> {
    /// Runs on that one device. For a GPU, the task needs a [`cuda`](Self::cuda) body.
    pub fn on(mut self, place: Place) -> Self {
        self.details.get_or_insert_default().place = Some(place);
        self
    }

    /// In a [`Cluster`](crate::Cluster), runs on that rank whoever owns its output.
    pub fn on_rank(mut self, rank: usize) -> Self {
        self.details.get_or_insert_default().rank = Some(rank);
        self
    }

    /// How many floating-point operations it takes, for placement until it has been timed, and for
    /// dry runs.
    pub fn flops(mut self, flops: u64) -> Self {
        self.details.get_or_insert_default().flops = flops;
        self
    }
}

impl<A: Accesses> Task<A, ()> {
    /// A task that has only a [`cuda`](Task::cuda) body. It runs on the first GPU, unless it names
    /// another or the flow has a policy.
    pub fn cuda_only(
        accesses: A,
        body: impl for<'a> FnMut(&Cuda<'a>, GpuViews<'a, A>) -> Result<(), UserError> + Send + 'static,
    ) -> Task<A, impl for<'a> FnMut(Views<'a, A>) + Send + 'static> {
        let mut task = Task::new(accesses, |_| unreachable!("it is refused on the CPU")).cuda(body);
        task.details.get_or_insert_default().needs_gpu = true;
        task
    }
}

impl<A: Accesses, F, O> Task<A, F, O> {
    /// Gives the task a `body` for GPUs, which runs in place of the other if the task is placed on
    /// one. The task is then placed as a kernel is. The other returns `()`, or is already
    /// [`fallible`](Task::fallible) and returns `Result<(), _>`.
    ///
    /// The body runs on the host, and puts work on a stream. It gets a [`GpuView`](crate::GpuView)
    /// or a [`GpuViewMut`](crate::GpuViewMut) for each array, and an error from it fails the task.
    /// If an earlier GPU task is yet to fail, the work still runs, on what that one has left, and
    /// its results are poisoned.
    pub fn cuda<R>(
        mut self,
        body: impl for<'a> FnMut(&Cuda<'a>, GpuViews<'a, A>) -> Result<(), UserError> + Send + 'static,
    ) -> Self
    where
        F: for<'a> FnMut(Views<'a, A>) -> R,
        O: Outcome<R, Value = ()>,
    {
        self.details.get_or_insert_default().has_captures = size_of_val(&body) > 0;
        let body = Guarded::new(body);
        let task = Mutex::new((self.accesses.declare(&mut AccessList::default()), body));
        let body = move |cuda: &Cuda<'_>, accesses: &[Access], addresses: &[u64]| {
            let (loan, body) = &mut *task.lock();
            let loan = loan.like(&mut accesses.iter().map(|access| access.datum));
            // SAFETY: it is the task's turn, with data like that which was declared.
            let views = unsafe { loan.lend_on_gpu(&mut addresses.iter().copied()) };
            body(cuda, views)
                .map_err(|error| error.downcast().map_or_else(Error::returned_by_task, |own| *own))
        };
        self.details.get_or_insert_default().cuda = Some(Arc::new(body));
        self
    }
}

impl Flow {
    /// See `Venue::anchor`. A closure without captures has no state to lose.
    pub(super) fn anchor(&self, has_captures: bool) -> Option<Arc<OnceLock<usize>>> {
        (has_captures && self.ranks() > 1 && self.runtime.diversions.is_recording())
            .then(Arc::default)
    }

    pub(super) fn arrange(
        &self,
        label: &TaskLabel,
        accesses: &mut AccessList,
        options: &mut Options,
        details: Option<Box<Details>>,
    ) -> Result<Arrangement> {
        let Details { mut place, flops, cuda, needs_gpu, has_captures, rank } =
            *details.unwrap_or_default();
        let rank = rank.map(|it| self.check_rank(it)).transpose()?;
        let venue = Venue { rank, ..Venue::default() };
        if cuda.is_some() && accesses.0.iter().any(|it| it.mode == Mode::Remote) {
            bail!(Usage, "a `cuda` body cannot have remote accesses: use a kernel");
        }
        if needs_gpu && place.is_none() && (self.placer.is_none() || self.runtime.engine.is_none())
        {
            place = Some(self.each_device().find(Place::is_gpu).unwrap_or(self.device(0)?));
        }
        let demand = Demand { name: &label.name, accesses: &accesses.0, flops, is_kernel: false };
        let (place, meter) = match (&cuda, &place) {
            (None, None) => (None, self.expect(demand, None)?),
            (None, Some(place)) if place.is_gpu() => {
                bail!(Mapping, "it cannot run on {place} without a `cuda` body")
            }
            (_, Some(place)) if needs_gpu && !place.is_gpu() => {
                bail!(Mapping, "it has only a `cuda` body, and cannot run on {place}")
            }
            _ => self
                .place(demand, place.as_ref(), needs_gpu)
                .map(|(place, meter)| (Some(place), meter))?,
        };
        options.affinity = place.as_ref().map_or(options.affinity, |place| self.affinity(place));
        let gpu = place.filter(Place::is_gpu).map(|place| self.one_gpu(&place)).transpose()?;
        let (mut arrangement, private_copy) =
            (Arrangement { flops, venue, meter, ..Default::default() }, self.private_copies(gpu));
        for Access { datum, .. } in &mut accesses.0 {
            if let Some(copy) = private_copy(*datum) {
                *datum = copy.datum();
                arrangement.private_copies.push(copy);
            }
        }
        if let Some((device, body)) = gpu.zip(cuda) {
            let body =
                Body::Library(Arc::new(Library { device, body, meter: arrangement.meter.take() }));
            let action = || Action::Library { place: Place::of_gpu(device).to_string() };
            let step = Step {
                label: label.clone(),
                action: Arc::new(action()),
                options: *options,
                flops,
                body,
                venue: Venue { anchor: self.anchor(has_captures), ..arrangement.venue.clone() },
            };
            arrangement.handle =
                Some(self.runtime.submit_step(&step, &accesses.0, Purpose::Work(&action))?);
        }
        Ok(arrangement)
    }
}
