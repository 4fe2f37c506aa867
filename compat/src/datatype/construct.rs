//! The constructors. Each lays copies of older types into an [`Assembly`].

use super::Datatype;
use crate::abi::{self, Handle, UNDEFINED};
use crate::{Error, Object, Ref, Result, ensure, error};
use farside_runtime::copy_plan::CopyPlan;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

pub(super) type Old<'a> = &'a Object<Datatype>;

/// Which form of a routine was called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    /// The one with `int` counts.
    Narrow,
    /// The large-count form.
    Wide,
}

/// The arguments of a constructor, as `MPI_Type_get_contents` gives them back.
#[allow(missing_docs)]
pub struct Contents {
    pub combiner: i32,
    pub width: Width,
    pub integers: Vec<i32>,
    pub addresses: Vec<i64>,
    pub large_counts: Vec<i64>,
    pub datatypes: Vec<Ref<Datatype>>,
}

impl Contents {
    pub(super) fn new(combiner: i32, width: Width) -> Self {
        let (integers, addresses, large_counts, datatypes) = Default::default();
        Self { combiner, width, integers, addresses, large_counts, datatypes }
    }

    pub(super) fn integers(mut self, values: &[i32]) -> Self {
        self.integers.extend(values);
        self
    }

    pub(super) fn counts(mut self, values: &[i64]) -> Self {
        match self.width {
            Width::Narrow => self.integers.extend(values.iter().map(|&value| value as i32)),
            Width::Wide => self.large_counts.extend(values),
        }
        self
    }

    fn addresses(mut self, values: &[i64]) -> Self {
        match self.width {
            Width::Narrow => self.addresses.extend(values),
            Width::Wide => self.large_counts.extend(values),
        }
        self
    }

    /// Displacements in bytes or else in elements.
    fn displacements(self, values: &[i64], in_bytes: bool) -> Self {
        if in_bytes { self.addresses(values) } else { self.counts(values) }
    }

    /// Gives the program `datatype`, which these arguments made from `olds`.
    pub(super) fn make(mut self, olds: &[Old], datatype: Datatype) -> Ref<Datatype> {
        self.datatypes.extend(olds.iter().map(|old| old.share()));
        Ref::new(Datatype { contents: self, ..datatype })
    }
}

pub(super) fn too_large() -> Error {
    error!(ERR_ARG, "the datatype would span more than {} bytes", isize::MAX)
}

/// A datatype under construction.
#[derive(Default)]
pub(super) struct Assembly {
    plans: Vec<CopyPlan>,
    parts: Vec<(usize, Ref<Datatype>)>,
    size: isize,
    /// For each bound: whether it is marked, and its value, the lower one negated. The greatest wins.
    bounds: Option<[(bool, i128); 2]>,
    true_bounds: Option<Range<i128>>,
}

impl Assembly {
    /// Adds `blocks` blocks of `length` elements each, the first at `offset` and `stride` bytes apart.
    pub(super) fn add(
        &mut self,
        old: Old,
        offset: i128,
        length: usize,
        (blocks, stride): (usize, i128),
    ) -> Result {
        let count = length.checked_mul(blocks).ok_or_else(too_large)?;
        if count == 0 {
            return Ok(());
        }
        let size =
            count.checked_mul(old.size()).and_then(|size| self.size.checked_add_unsigned(size));
        self.size = size.ok_or_else(too_large)?;
        let [offset, stride] = [offset, if blocks == 1 { 0 } else { stride }].map(narrow);
        let (offset, stride) = (offset?, stride?);
        let lasts = [(length, old.extent()), (blocks, stride)]
            .map(|(n, step)| (n as i128 - 1) * step as i128);
        let spread = |one: Range<isize>| {
            let below = offset as i128 + lasts[0].min(0) + lasts[1].min(0);
            let above = offset as i128 + lasts[0].max(0) + lasts[1].max(0);
            below + one.start as i128..above + one.end as i128
        };
        let (new, data) = (spread(old.bounds()), spread(old.true_bounds()));
        if old.size() != 0 || old.marked != [false; 2] {
            let new = [(old.marked[0], -new.start), (old.marked[1], new.end)];
            self.bounds =
                Some(self.bounds.map_or(new, |all| [0, 1].map(|end| all[end].max(new[end]))));
        }
        if old.size() == 0 {
            return Ok(());
        }
        let all = self.true_bounds.take().unwrap_or(data.clone());
        self.true_bounds = Some(all.start.min(data.start)..all.end.max(data.end));
        self.plans
            .push(old.plan.repeated(length, old.extent()).repeated(blocks, stride).shifted(offset));
        match self.parts.last_mut() {
            Some((so_far, last)) if last.handle() == old.handle() => *so_far += count,
            _ => self.parts.push((count, old.share())),
        }
        Ok(())
    }

    /// A structure is `padded` to its alignment, as C's are.
    pub(super) fn finish(self, padded: bool) -> Result<Datatype> {
        let [(low_marked, low), (high_marked, mut high)] = self.bounds.unwrap_or_default();
        let alignment = self.parts.iter().map(|(_, part)| part.alignment).max().unwrap_or(1);
        if padded && !high_marked {
            high += (-(high + low)).rem_euclid(alignment as i128);
        }
        let data = self.true_bounds.unwrap_or(0..0);
        narrow(high + low).and(narrow(data.end - data.start))?;
        let basic = self.parts.first().and_then(|(_, part)| part.basic);
        Ok(Datatype {
            plan: Arc::new(CopyPlan::sequence(self.plans)),
            bounds: narrow(-low)?..narrow(high)?,
            marked: [low_marked, high_marked],
            true_bounds: narrow(data.start)?..narrow(data.end)?,
            basic: basic.filter(|_| self.parts.iter().all(|(_, part)| part.basic == basic)),
            elements: self.parts.iter().map(|(count, part)| count * part.elements).sum(),
            parts: self.parts,
            ..Datatype::single(0, alignment)
        })
    }

    /// `count` copies of `old`, side by side.
    fn copies(old: Old, count: usize) -> Result<Datatype> {
        let mut assembly = Self::default();
        assembly.add(old, 0, count, (1, 0))?;
        assembly.finish(false)
    }

    /// A C structure of a value and an index.
    pub(super) fn pair(value: Old, index: Old) -> Datatype {
        let mut assembly = Self::default();
        let offset = value.size().next_multiple_of(index.alignment) as i128;
        let added =
            assembly.add(value, 0, 1, (1, 0)).and_then(|()| assembly.add(index, offset, 1, (1, 0)));
        added.and_then(|()| assembly.finish(true)).expect("a pair is small")
    }
}

pub(super) fn narrow(bytes: i128) -> Result<isize> {
    isize::try_from(bytes).map_err(|_| too_large())
}

fn block_length(length: i64) -> Result<usize> {
    ensure!(length >= 0, ERR_ARG, "block length {length} is negative");
    Ok(length as usize)
}

/// The bytes in `displacement`.
fn scaled(displacement: i64, in_bytes: bool, old: Old) -> i128 {
    i128::from(displacement) * if in_bytes { 1 } else { old.extent() as i128 }
}

impl Datatype {
    /// `MPI_Type_dup`.
    pub fn duplicate(old: Old) -> Result<Ref<Self>> {
        let new =
            Contents::new(abi::COMBINER_DUP, Width::Narrow).make(&[old], Assembly::copies(old, 1)?);
        new.committed.store(old.committed.load(Ordering::Relaxed), Ordering::Relaxed);
        old.copy_attributes(&new)?;
        Ok(new)
    }

    /// `MPI_Type_contiguous`.
    pub fn contiguous(width: Width, count: i64, old: Old) -> Result<Ref<Self>> {
        let datatype = Assembly::copies(old, error::count(count, "count")?)?;
        Ok(Contents::new(abi::COMBINER_CONTIGUOUS, width).counts(&[count]).make(&[old], datatype))
    }

    /// `MPI_Type_vector` and `MPI_Type_create_hvector`.
    pub fn vector(
        width: Width,
        [count, length, stride]: [i64; 3],
        in_bytes: bool,
        old: Old,
    ) -> Result<Ref<Self>> {
        let (mut assembly, blocks) = (Assembly::default(), error::count(count, "count")?);
        assembly.add(old, 0, block_length(length)?, (blocks, scaled(stride, in_bytes, old)))?;
        let combiner = if in_bytes { abi::COMBINER_HVECTOR } else { abi::COMBINER_VECTOR };
        let contents = Contents::new(combiner, width).counts(&[count, length]);
        Ok(contents.displacements(&[stride], in_bytes).make(&[old], assembly.finish(false)?))
    }

    /// The four indexed constructors and the structure, told apart by `combiner`. One length, or
    /// one old type, may stand for all.
    pub fn indexed(
        (combiner, width): (i32, Width),
        lengths: &[i64],
        displacements: &[i64],
        olds: &[Old],
    ) -> Result<Ref<Self>> {
        let in_bytes = !matches!(combiner, abi::COMBINER_INDEXED | abi::COMBINER_INDEXED_BLOCK);
        let mut assembly = Assembly::default();
        lengths.first().map(|&length| block_length(length)).transpose()?;
        let blocks = displacements.iter().zip(lengths.iter().cycle()).zip(olds.iter().cycle());
        for ((&displacement, &length), old) in blocks {
            assembly.add(
                old,
                scaled(displacement, in_bytes, old),
                block_length(length)?,
                (1, 0),
            )?;
        }
        let contents =
            Contents::new(combiner, width).counts(&[displacements.len() as i64]).counts(lengths);
        let datatype = assembly.finish(combiner == abi::COMBINER_STRUCT)?;
        Ok(contents.displacements(displacements, in_bytes).make(olds, datatype))
    }

    /// `MPI_Type_create_resized`.
    pub fn resized(width: Width, old: Old, lower: i64, extent: i64) -> Result<Ref<Self>> {
        let datatype = Assembly::copies(old, 1)?.with_bounds(lower.into(), extent.into())?;
        Ok(Contents::new(abi::COMBINER_RESIZED, width)
            .addresses(&[lower, extent])
            .make(&[old], datatype))
    }

    pub(super) fn with_bounds(self, lower: i128, extent: i128) -> Result<Self> {
        Ok(Self {
            bounds: narrow(lower)?..narrow(lower + narrow(extent)? as i128)?,
            marked: [true; 2],
            ..self
        })
    }

    /// The `MPI_Type_create_f90` routines. `wanted` is a range, or a precision and a range.
    pub fn fortran(combiner: i32, wanted: &[i32]) -> Result<Handle> {
        static MADE: Mutex<Vec<Ref<Datatype>>> = Mutex::new(Vec::new());
        let reals = |single, double| vec![(single, [6, 37]), (double, [15, 307])];
        let choices = match combiner {
            abi::COMBINER_F90_REAL => reals(abi::REAL4, abi::REAL8),
            abi::COMBINER_F90_COMPLEX => reals(abi::COMPLEX8, abi::COMPLEX16),
            _ => {
                let integers = [abi::INTEGER1, abi::INTEGER2, abi::INTEGER4, abi::INTEGER8];
                integers.into_iter().zip([2, 4, 9, 18].map(|digits| [digits; 2])).collect()
            }
        };
        let fits = |most: &[i32; 2]| wanted.iter().zip(most).all(|(wanted, most)| wanted <= most);
        let found =
            choices.iter().find(|(_, most)| fits(most) && wanted.iter().any(|&n| n != UNDEFINED));
        let &(basic, _) =
            found.ok_or_else(|| error!(ERR_ARG, "no Fortran type holds {wanted:?}"))?;
        let mut made = MADE.lock().unwrap();
        let same =
            |old: &&Ref<Self>| old.contents.combiner == combiner && old.contents.integers == wanted;
        if let Some(old) = made.iter().find(same) {
            return Ok(old.handle());
        }
        let contents = Contents::new(combiner, Width::Narrow).integers(wanted);
        let new = contents.make(&[], Assembly::copies(Object::named(basic), 1)?);
        new.commit();
        made.push(new.clone());
        Ok(new.handle())
    }
}
