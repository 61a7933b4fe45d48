//! Arrays whose rows are spread over the ranks.
//!
//! A rank's band is a datum of its own, with a margin for the halo. Rows travel through data of their
//! own too: only they leave a GPU, and a rank that is sending them can receive others meanwhile.

use std::ops::Range;
use std::sync::Arc;

use super::Round;
use crate::data::{Access, Bands, Copies, Datum, Directory, Mode, Owner, Route, RowDeal};
use crate::error::Result;
use crate::graph::Contents;
use crate::task::{Op, Origin};

/// A band starts with room for the usual halo, which saves a copy.
const LEAST_MARGIN: usize = 1;

/// A copy of a halo's rows, which is submitted after the tasks that need not wait for them.
pub(super) struct RowCopy {
    pub rows: Range<usize>,
    pub source: Arc<Owner>,
    /// Whether the source is a parcel, which nothing else reads.
    pub is_from_parcel: bool,
    pub target: Arc<Owner>,
    /// That of the target.
    pub mode: Mode,
    pub gpu: Option<usize>,
}

pub(super) fn common(one: Range<usize>, other: Range<usize>) -> Range<usize> {
    one.start.max(other.start)..one.end.min(other.end)
}

impl Round<'_> {
    pub(super) fn deal(&self, whole: &Datum) -> RowDeal {
        RowDeal { rows: whole.axes()[0], ranks: self.ranks.count }
    }

    pub(super) fn for_rows(&self, whole: &Datum, rows: Range<usize>) -> Arc<Owner> {
        self.local_rows(whole, rows.clone(), &format!(".rows[{rows:?}]"))
    }

    /// Each of the two is the whole array, or some rows of it.
    fn copy_rows(
        &self,
        rows: Range<usize>,
        source: &Datum,
        target: Access,
        gpu: Option<usize>,
    ) -> Result<()> {
        let bytes = source.row_len() * source.element_bytes();
        let start = |datum: &Datum| {
            rows.start.saturating_sub(datum.band().map_or(0, |it| it.start)) * bytes
        };
        let route = Route::new([start(source), start(target.datum)], rows.len() * bytes, []);
        let mut task = self.local_task("rows", Origin::Rank, Op::Copy(route.into()));
        task.label.is_copy = true;
        let task = task.on(self.runtime.gpu_place(gpu)).priority(i32::MAX / 2);
        self.submit(task, &[Access { datum: source, mode: Mode::Read }, target])
    }

    pub(super) fn send_rows(
        &self,
        (key, to): (u64, usize),
        rows: Range<usize>,
        source: (&Datum, &Datum),
        gpu: Option<usize>,
    ) -> Result<()> {
        let (whole, source) = source;
        let parcel = self.for_rows(whole, rows.clone());
        self.copy_rows(rows, source, Access { datum: parcel.datum(), mode: Mode::Overwrite }, gpu)?;
        self.send(key, to, Access { datum: parcel.datum(), mode: Mode::Read })?;
        self.discard(parcel)
    }

    pub(super) fn receive_parcel(
        &self,
        (key, from): (u64, usize),
        whole: &Datum,
        rows: Range<usize>,
    ) -> Result<Arc<Owner>> {
        let parcel = self.for_rows(whole, rows);
        self.receive(key, from, parcel.datum()).map(|()| parcel)
    }

    fn receive_rows(
        &self,
        message: (u64, usize),
        rows: Range<usize>,
        (whole, target): (&Datum, Access),
    ) -> Result<()> {
        let parcel = self.receive_parcel(message, whole, rows.clone())?;
        self.copy_rows(rows, parcel.datum(), target, None)?;
        self.discard(parcel)
    }

    pub(super) fn submit_copy(&self, copy: RowCopy) -> Result<()> {
        let RowCopy { rows, source, is_from_parcel, target, mode, gpu } = copy;
        self.copy_rows(rows, source.datum(), Access { datum: target.datum(), mode }, gpu)?;
        if is_from_parcel { self.discard(source) } else { Ok(()) }
    }

    /// Frees a parcel, or a room for wrapped rows, after its last task. Dropping it does that, unless a captured share holds it.
    pub(super) fn discard(&self, parcel: Arc<Owner>) -> Result<()> {
        // SAFETY: the parcel is not borrowed, and each run of the share writes it first.
        if self.capture.is_some() { unsafe { self.free(parcel.datum()) } } else { Ok(()) }
    }

    /// Gives the bands of spread arrays the same margin, so that they can exchange their memory.
    pub(super) fn match_margins(&self, accesses: &[Access]) -> Result<()> {
        let margins = accesses.iter().filter_map(|it| it.datum.directory().bands.as_ref()?.margin);
        let widest = margins.max().unwrap_or(0);
        accesses.iter().try_for_each(|it| self.widen_band(it.datum, widest))
    }

    /// Makes sure that this rank has a band with room for that `halo`.
    fn widen_band(&self, datum: &Datum, halo: usize) -> Result<()> {
        let (deal, own) = (self.deal(datum), self.ranks.own);
        let Directory { validity, band, .. } = &mut *datum.directory();
        let bands = validity.bands.as_mut().expect("the task has been checked");
        if bands.margin.is_none_or(|margin| margin < halo) {
            let margin = halo.max(LEAST_MARGIN);
            let wider = self.for_rows(datum, deal.rows_of(own, margin));
            if let Some(old) = band.as_ref().filter(|_| bands.are_valid) {
                let target = Access { datum: wider.datum(), mode: Mode::Overwrite };
                self.copy_rows(deal.rows_of(own, 0), old.datum(), target, bands.gpu)?;
            }
            (*band, bands.margin, bands.halo) = (Some(wider), Some(margin), 0);
        }
        Ok(())
    }

    /// Returns this rank's band, which is fit for the access once the `copies` that this adds are submitted.
    pub(super) fn bring_band(
        &mut self,
        Access { datum, mode }: Access,
        halo: usize,
        copies: &mut Vec<RowCopy>,
    ) -> Result<Arc<Owner>> {
        self.widen_band(datum, halo)?;
        let Directory { validity, band, .. } = &mut *datum.directory();
        let bands = validity.bands.as_mut().expect("the task has been checked");
        let owner = band.clone().expect("it has just been made");
        let band = owner.datum();
        if mode == Mode::Write && bands.are_valid {
            // If the last writer has failed on any rank, all of them start from zeros.
            self.share_poison(band)?;
        }
        let contents = self.runtime.with_tracker(|tracker| tracker.contents(datum.id));
        if mode.fetches() && !bands.are_valid && contents != Contents::Unwritten {
            self.scatter(datum, &validity.copies, band)?;
            (bands.are_valid, bands.halo) = (true, 0);
        }
        if bands.halo < halo {
            self.exchange_halo(datum, &owner, halo, bands.gpu, copies)?;
            bands.halo = halo;
        }
        Ok(owner)
    }

    fn scatter(&mut self, whole: &Datum, copies: &Copies, band: &Datum) -> Result<()> {
        let (key, deal, own) = (self.next_exchange(), self.deal(whole), self.ranks.own);
        let (rows, target) = (deal.rows_of(own, 0), Access { datum: band, mode: Mode::Overwrite });
        if copies.home() == Some(own) {
            for to in (0..deal.ranks).filter(|&rank| !copies.includes(rank)) {
                self.send_rows((key, to), deal.rows_of(to, 0), (whole, whole), None)?;
            }
        }
        match copies.home().filter(|_| !copies.includes(own)) {
            Some(home) => self.receive_rows((key, home), rows, (whole, target)),
            None => self.copy_rows(rows, whole, target, None),
        }
    }

    fn exchange_halo(
        &mut self,
        whole: &Datum,
        band: &Arc<Owner>,
        halo: usize,
        gpu: Option<usize>,
        copies: &mut Vec<RowCopy>,
    ) -> Result<()> {
        let (key, deal, own) = (self.next_exchange(), self.deal(whole), self.ranks.own);
        let neighbours = || deal.holders(deal.rows_of(own, halo)).filter(|&rank| rank != own);
        for to in neighbours() {
            let rows = common(deal.rows_of(own, 0), deal.rows_of(to, halo));
            self.send_rows((key, to), rows, (whole, band.datum()), gpu)?;
        }
        for from in neighbours() {
            let rows = common(deal.rows_of(from, 0), deal.rows_of(own, halo));
            let source = self.receive_parcel((key, from), whole, rows.clone())?;
            let (target, mode) = (Arc::clone(band), Mode::ReadWrite);
            copies.push(RowCopy { rows, source, is_from_parcel: true, target, mode, gpu });
        }
        Ok(())
    }

    /// Puts the whole together on one rank.
    pub(super) fn gather(&mut self, whole: &Datum, at: usize) -> Result<()> {
        let (key, deal, own) = (self.next_exchange(), self.deal(whole), self.ranks.own);
        let Directory { validity, band, .. } = &mut *whole.directory();
        let (Some(band), Some(Bands { gpu, .. })) = (band, &validity.bands) else {
            unreachable!("the contents are in the bands")
        };
        if own == at {
            let target = |mode| Access { datum: whole, mode };
            self.copy_rows(deal.rows_of(own, 0), band.datum(), target(Mode::Overwrite), None)?;
            for from in (0..deal.ranks).filter(|&rank| rank != own) {
                self.receive_rows(
                    (key, from),
                    deal.rows_of(from, 0),
                    (whole, target(Mode::ReadWrite)),
                )?;
            }
        } else {
            self.send_rows((key, at), deal.rows_of(own, 0), (whole, band.datum()), *gpu)?;
        }
        validity.copies = Copies::only(at);
        validity.is_stored |= own == at;
        Ok(())
    }

    pub(super) fn note_band_use(
        &mut self,
        Access { datum, mode }: Access,
        gpu: Option<usize>,
    ) -> Result<()> {
        let directory = &mut datum.directory().validity;
        let bands = directory.bands.as_mut().expect("the task has been checked");
        bands.gpu = gpu;
        if !mode.writes() {
            return Ok(());
        }
        (bands.are_valid, bands.halo) = (true, 0);
        let old = std::mem::replace(&mut directory.copies, Copies::On(Default::default()));
        let was_stored = std::mem::take(&mut directory.is_stored) || old.includes(self.ranks.own);
        // SAFETY: no rank has a copy now, so a later reader of the whole first receives it.
        if was_stored && !datum.is_borrowed { unsafe { self.free(datum) } } else { Ok(()) }
    }
}
