//! Data whose values one rank supplies.

use super::Flow;
use super::creation::check_extents;
use crate::comm::Entry;
use crate::data::{ColumnMajor, Copies, Data, Datum, Element, Extents, Layout};
use crate::error::{Error, Result, TaskLabel, UserError};
use crate::graph::{Contents, Series};
use crate::unwind;

impl Flow {
    /// Creates an array with one axis from values that only one `rank` has, such as the contents of
    /// a file.
    ///
    /// All ranks of a [`Cluster`](crate::Cluster) make this call, and only that one calls `supply`,
    /// which must not use the flow. The others wait for the length, or for the error, which all then
    /// return. The values are taken over without a copy, and go only to the ranks that use them.
    ///
    /// ```
    /// # use stf_core::Cluster;
    /// let length = Cluster::threads(3).run(|flow| {
    ///     let bytes = flow.data_from(0, || Ok(std::fs::read("Cargo.toml")?))?;
    ///     Ok(bytes.shape().extents()[0])
    /// })?;
    /// assert!(length > 0);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    #[track_caller]
    pub fn data_from<T: Element>(
        &self,
        rank: usize,
        supply: impl FnOnce() -> Result<Vec<T>, Box<dyn std::error::Error + Send + Sync>>,
    ) -> Result<Data<T>> {
        self.supplied("data_from", rank, || supply().map(|values| ([values.len()], values)))
    }

    /// Creates an array with `N` axes from the extents and values that only one `rank` has; see
    /// [`data_from`](Self::data_from).
    ///
    /// The extents `[]` give a scalar.
    #[track_caller]
    pub fn array_from<T: Element, X: Extents<N>, const N: usize>(
        &self,
        rank: usize,
        supply: impl FnOnce() -> Result<(X, Vec<T>), Box<dyn std::error::Error + Send + Sync>>,
    ) -> Result<Data<T, N>> {
        self.supplied("array_from", rank, supply)
    }

    #[track_caller]
    fn supplied<T: Element, X: Extents<N>, const N: usize>(
        &self,
        name: &'static str,
        rank: usize,
        supply: impl FnOnce() -> Result<(X, Vec<T>), UserError>,
    ) -> Result<Data<T, N>> {
        let (runtime, label) = (&self.runtime, TaskLabel::here(name));
        unwind::refuse_in_task("submit or wait")?;
        runtime.begin_waiting("wait for a rank's values")?;
        runtime.check_rank(rank)?;
        let make = || {
            // As in a task, a call that submits or waits is refused: the other ranks would not make it.
            let supplied = unwind::catch(|| supply().map_err(Error::other));
            let (extents, values) = supplied.map_err(|it| it.in_task(&label))?;
            check_extents(extents, values.len()).map_err(|it| it.in_task(&label))?;
            Ok(Datum::owning(extents, values))
        };
        if runtime.ranks.is_none() {
            return Ok(Data::new(runtime.adopt(make()?, Contents::Written)));
        }
        let alone = runtime.coherence.lock();
        let entry = Entry { rank: Some(rank), ..Entry::new("calls", Some(&label)) };
        runtime.begin_round(&label, entry, &[], 0)?;
        drop(alone);

        let is_supplier = rank == self.rank();
        let datum = if runtime.dry_run().is_some() {
            // A dry run has no other rank to learn the extents from.
            let datum = make()?;
            if is_supplier { datum } else { unallocated::<T, N>(datum.extents(), datum.layout()) }
        } else {
            let own = runtime.together(&label, || is_supplier.then(make).transpose())?;
            let (extents, layout) = self.share_form::<N>(rank, own.as_ref())?;
            own.unwrap_or_else(|| unallocated::<T, N>(extents, layout))
        };
        Ok(self.held_by(rank, Series::Program, datum))
    }

    /// Tells all ranks the extents and the layout of the datum that `rank` alone has.
    #[track_caller]
    fn share_form<const N: usize>(
        &self,
        rank: usize,
        own: Option<&Datum>,
    ) -> Result<([usize; N], Layout)> {
        let form = match own {
            Some(datum) => {
                let is_column_major = usize::from(datum.layout() == Layout::ColumnMajor);
                Datum::owning([N + 1], [datum.axes(), &[is_column_major]].concat())
            }
            None => Datum::unallocated::<usize, 1>([N + 1]),
        };
        form.set_name("extents".into());
        let words = self.wait(&self.held_by::<usize, 1>(rank, Series::Derived, form))?;
        let layout = if words[N] == 0 { Layout::RowMajor } else { Layout::ColumnMajor };
        Ok((std::array::from_fn(|axis| words[axis]), layout))
    }

    /// Adopts a datum that has its values on `rank`, and no memory on the others.
    fn held_by<T: Element, const N: usize>(
        &self,
        rank: usize,
        series: Series,
        datum: Datum,
    ) -> Data<T, N> {
        datum.directory().copies = Copies::only(rank);
        // A dry run counts the memory of data that is adopted as written.
        let own = if rank == self.rank() { Contents::Written } else { Contents::Unwritten };
        let owner = self.runtime.adopt_as(series, datum, own);
        let origin = owner.datum().id;
        self.runtime.with_tracker(|tracker| tracker.set_contents(origin, Contents::Written));
        Data::new(owner)
    }
}

fn unallocated<T: Element, const N: usize>(extents: [usize; N], layout: Layout) -> Datum {
    match layout {
        Layout::RowMajor => Datum::unallocated::<T, N>(extents),
        Layout::ColumnMajor => Datum::unallocated::<T, N>(ColumnMajor(extents)),
    }
}
