//! Routines whose arguments or results take more than a line to convert.

use super::convert::*;
use farside_compat::abi::{self, Handle};
use farside_compat::attribute::Attributed;
use farside_compat::comm::{Edges, Graph};
use farside_compat::datatype::Width;
use farside_compat::message::Attached;
use farside_compat::{Comm, Datatype, Object, Result, Status, ensure, error};
use std::ffi::c_void;
use std::ops::Range;

/// Fills `status` with what a probe has found, and returns whether it has.
pub(super) fn report(status: Option<&mut Status>, found: Option<Status>) -> bool {
    if let Some((status, found)) = status.zip(found) {
        status.fill(&found);
    }
    found.is_some()
}

pub(super) fn report_match(
    message: &mut Handle,
    status: Option<&mut Status>,
    found: Option<(Handle, Status)>,
) -> bool {
    *message = found.map_or(abi::MESSAGE_NULL, |found| found.0);
    report(status, found.map(|found| found.1))
}

pub(super) unsafe fn detach(attached: &Attached, address: *mut c_void) -> Result<usize> {
    // SAFETY: the caller's promise.
    let address = unsafe { checked(address.cast::<usize>(), "buffer_addr")? };
    let size;
    (*address, size) = attached.detach()?;
    Ok(size)
}

pub(super) unsafe fn put_attribute(out: *mut c_void, value: Option<*mut c_void>) -> Result<bool> {
    // SAFETY: the caller's promise.
    let out = unsafe { checked(out.cast(), "attribute_val")? };
    Ok(value.map(|value| *out = value).is_some())
}

pub(super) unsafe fn info_string(
    found: Option<Vec<u8>>,
    room: &mut i32,
    value: *mut u8,
) -> Result<bool> {
    let Some(found) = found else { return Ok(false) };
    if length(*room)? != 0 {
        // SAFETY: the caller's promise.
        unsafe { put_text(value, &found, *room)? };
    }
    *room = found.len() as i32 + 1;
    Ok(true)
}

/// The name of an object. A null handle has its own.
pub(super) unsafe fn name_of<T: Attributed>(handle: Handle, null: &str) -> Result<Vec<u8>> {
    if handle == T::NULL {
        return Ok(null.into());
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { Object::<T>::get(handle)? }.attributes().name())
}

pub(super) fn start_and_length(bounds: Range<isize>) -> (isize, isize) {
    (bounds.start, bounds.end - bounds.start)
}

pub(super) unsafe fn datatypes<'a>(
    handles: *const Handle,
    count: i64,
) -> Result<Vec<&'a Object<Datatype>>> {
    // SAFETY: the caller's promise.
    unsafe { array(handles, count)?.iter().map(|&handle| Object::get(handle)).collect() }
}

pub(super) fn envelope(
    datatype: &Object<Datatype>,
    width: Width,
) -> Result<(usize, usize, usize, usize, i32)> {
    let all = datatype.contents();
    let readable = width == Width::Wide || all.large_counts.is_empty();
    ensure!(
        readable,
        ERR_OTHER,
        "{} was made with large counts: use the _c routine",
        datatype.label()
    );
    Ok((
        all.integers.len(),
        all.addresses.len(),
        all.large_counts.len(),
        all.datatypes.len(),
        all.combiner,
    ))
}

pub(super) unsafe fn contents(
    datatype: &Object<Datatype>,
    width: Width,
    room: [i64; 4],
    integers: *mut i32,
    [addresses, large_counts]: [*mut i64; 2],
    datatypes: *mut Handle,
) -> Result {
    envelope(datatype, width)?;
    ensure!(!datatype.is_predefined(), ERR_TYPE, "{} is predefined", datatype.label());
    let all = datatype.contents();
    let handles: Vec<_> = all.datatypes.iter().map(|old| old.handle()).collect();
    // SAFETY: the caller's promise.
    unsafe {
        put_array(integers, room[0], &all.integers)?;
        put_array(addresses, room[1], &all.addresses)?;
        put_array(large_counts, room[2], &all.large_counts)?;
        put_array(datatypes, room[3], &handles)?;
    }
    for old in all.datatypes.iter().filter(|old| !old.is_permanent()) {
        old.clone().into_handle();
    }
    Ok(())
}

pub(super) unsafe fn describe_grid(comm: &Comm, room: i64, arrays: [*mut i32; 3]) -> Result {
    let grid = comm.grid()?;
    let own = grid.coordinates(comm.rank() as i32)?;
    let mut pairs = arrays.into_iter().zip([&grid.lengths, &grid.periodic, &own]);
    // SAFETY: the caller's promise.
    pairs.try_for_each(|(array, values)| unsafe { put_array(array, room, values) })
}

pub(super) unsafe fn graph(size: i32, ends: *const i32, edges: *const i32) -> Result<Graph> {
    // SAFETY: the caller's promise.
    unsafe {
        let ends = array(ends, length(size)?)?;
        Graph::new(ends, array(edges, length(ends.last().copied().unwrap_or(0))?)?)
    }
}

/// What `MPI_UNWEIGHTED` and `MPI_WEIGHTS_EMPTY` point to.
#[unsafe(export_name = "farside_weight_marks")]
static WEIGHT_MARKS: [i32; 2] = [0; 2];

pub(super) fn total(degrees: &[i32]) -> Result<i32> {
    degrees.iter().try_fold(0_i32, |sum, &degree| {
        sum.checked_add(length(degree)?).ok_or_else(|| error!(ERR_ARG, "there are too many edges"))
    })
}

pub(super) unsafe fn edge_list(
    count: i32,
    ranks: *const i32,
    weights: *const i32,
) -> Result<Edges> {
    let has_weights = weights != &WEIGHT_MARKS[0];
    ensure!(
        count == 0 || weights != &WEIGHT_MARKS[1],
        ERR_ARG,
        "MPI_WEIGHTS_EMPTY stands for {count} weights"
    );
    // SAFETY: the caller's promise.
    let list = |start| unsafe { array(start, length(count)?).map(<[_]>::to_vec) };
    Ok(Edges { ranks: list(ranks)?, weights: has_weights.then(|| list(weights)).transpose()? })
}

pub(super) unsafe fn put_edges(
    edges: &Edges,
    room: i32,
    ranks: *mut i32,
    weights: *mut i32,
) -> Result {
    let wanted = edges
        .weights
        .as_ref()
        .filter(|_| !WEIGHT_MARKS.as_ptr_range().contains(&weights.cast_const()));
    // SAFETY: the caller's promise.
    unsafe {
        put_prefix(ranks, room, &edges.ranks)
            .and(wanted.map_or(Ok(()), |all| put_prefix(weights, room, all)))
    }
}
