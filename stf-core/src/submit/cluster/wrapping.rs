//! Halos that wrap around the ends of a periodic array.
//!
//! A band is one run of rows, so it has no place for those from the other end. A rank at either end
//! therefore reads a datum of its own with room for all rows, into which only the needed ones are copied.

use std::ops::Range;
use std::sync::Arc;

use super::Round;
use super::bands::{RowCopy, common};
use crate::data::{Datum, Mode, Owner, RowDeal};
use crate::error::Result;
use crate::task::PointBox;

/// The halo of one access, on a rank for which that wraps around.
pub(super) struct WrappedHalo {
    pub access: usize,
    /// Has room for all rows of the array.
    pub room: Arc<Owner>,
    band: Arc<Owner>,
    /// The band's rows, with those of the halo that do not wrap around.
    valid: Range<usize>,
    width: usize,
    /// The rows from the other end, each run with its parcel.
    parcels: Vec<(Range<usize>, Arc<Owner>)>,
}

/// The rows that stand for those of the halo of `rank` before the first row, and after the last.
fn wrapped_rows(deal: RowDeal, rank: usize, width: usize) -> [Range<usize>; 2] {
    let own = deal.rows_of(rank, 0);
    let width = if own.is_empty() { 0 } else { width };
    let (before, after) =
        (width.saturating_sub(own.start), width.saturating_sub(deal.rows - own.end));
    [deal.rows - before..deal.rows, 0..after]
}

impl Round<'_> {
    /// Sends and receives the rows that wrap around. `width` is less than half the rows of `whole`.
    pub(super) fn exchange_ends(
        &mut self,
        access: usize,
        (whole, band): (&Datum, &Arc<Owner>),
        width: usize,
    ) -> Result<Option<WrappedHalo>> {
        let (deal, own) = (self.deal(whole), self.ranks.own);
        let gpu = whole.directory().bands.as_ref().and_then(|bands| bands.gpu);
        let needed = wrapped_rows(deal, own, width);
        let mut parcels = Vec::new();
        for (end, near) in [0..width, deal.rows - width..deal.rows].into_iter().enumerate() {
            let key = self.next_exchange();
            for to in deal.holders(near).filter(|&rank| rank != own) {
                let rows = common(deal.rows_of(own, 0), wrapped_rows(deal, to, width)[end].clone());
                if !rows.is_empty() {
                    self.send_rows((key, to), rows, (whole, band.datum()), gpu)?;
                }
            }
            for from in deal.holders(needed[end].clone()) {
                let rows = common(deal.rows_of(from, 0), needed[end].clone());
                let parcel = match from == own {
                    true => Arc::clone(band),
                    false => self.receive_parcel((key, from), whole, rows.clone())?,
                };
                parcels.push((rows, parcel));
            }
        }
        Ok((!parcels.is_empty()).then(|| WrappedHalo {
            access,
            room: self.for_rows(whole, 0..deal.rows),
            band: Arc::clone(band),
            valid: deal.rows_of(own, width),
            width,
            parcels,
        }))
    }
}

impl WrappedHalo {
    /// The copies that fill the room with what those `slabs` read, on their `gpu`. They follow the
    /// copies into the band.
    pub fn copies(self, slabs: &[PointBox], gpu: Option<usize>) -> Vec<RowCopy> {
        let Self { room, band, valid, width, parcels, .. } = self;
        let near = slabs.iter().map(|slab| {
            let first = slab.start[0] as usize;
            let rows = first.saturating_sub(width)..first + slab.extents[0] + width;
            (common(rows, valid.clone()), Arc::clone(&band))
        });
        let copy = |(at, (rows, source)): (usize, (_, Arc<Owner>))| RowCopy {
            rows,
            is_from_parcel: !Arc::ptr_eq(&source, &band),
            source,
            target: Arc::clone(&room),
            mode: if at == 0 { Mode::Overwrite } else { Mode::ReadWrite },
            gpu,
        };
        near.chain(parcels).enumerate().map(copy).collect()
    }
}
