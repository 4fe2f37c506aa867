//! Routines whose arguments or results take more than a line to convert.

use super::convert::*;
use farside_compat::abi::{self, Handle};
use farside_compat::attribute::Attributed;
use farside_compat::comm::{Edges, Graph};
use farside_compat::datatype::Width;
use farside_compat::message::Attached;
use farside_compat::{Comm, Datatype, Object, Result, Status, ensure};
use std::ffi::c_void;
use std::ops::Range;

/// Fills `status` with what a probe has found, and returns whether it has.
pub(super) fn report(status: Option<&mut Status>, found: Option<Status>) -> bool {
    if let Some((status, found)) = status.zip(found) {
        status.fill(&found);
    }
    found.is_some()
}

/// As [`report`], for a probe that takes its `message`.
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

/// Gives the value that `MPI_Info_get_string` has found, and the room that all of it needs.
pub(super) unsafe fn info_string(
    found: Option<Vec<u8>>,
    room: &mut i32,
    value: *mut u8,
) -> Result<bool> {
    not_negative(*room, "buflen", abi::ERR_ARG)?;
    let Some(found) = found else { return Ok(false) };
    // SAFETY: the caller's promise.
    unsafe { Output::new(value, "value", *room) }.put_text(&found)?;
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

pub(super) unsafe fn datatypes<'a>(handles: &[Handle]) -> Result<Vec<&'a Object<Datatype>>> {
    // SAFETY: the caller's promise.
    handles.iter().map(|&handle| unsafe { Object::get(handle) }).collect()
}

/// The numbers of integers, addresses, large counts and datatypes that made it, and the combiner.
pub(super) fn envelope(
    datatype: &Object<Datatype>,
    width: Width,
) -> Result<(usize, usize, usize, usize, i32)> {
    let all = datatype.contents();
    let readable = width == Width::Wide || all.large_counts.is_empty();
    ensure!(
        readable,
        ERR_TYPE,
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

/// Only the large-count form has an array of `large_counts`.
pub(super) fn contents(
    datatype: &Object<Datatype>,
    integers: Output<i32>,
    addresses: Output<i64>,
    large_counts: Option<Output<i64>>,
    datatypes: Output<Handle>,
) -> Result {
    envelope(datatype, if large_counts.is_some() { Width::Wide } else { Width::Narrow })?;
    ensure!(!datatype.is_predefined(), ERR_TYPE, "{} is predefined", datatype.label());
    let all = datatype.contents();
    integers.put(&all.integers)?;
    addresses.put(&all.addresses)?;
    large_counts.map_or(Ok(()), |counts| counts.put(&all.large_counts))?;
    datatypes.put(&all.datatypes.iter().map(|old| old.handle()).collect::<Vec<_>>())?;
    // The program has to free those handles.
    for old in all.datatypes.iter().filter(|old| !old.is_permanent()) {
        old.clone().into_handle();
    }
    Ok(())
}

pub(super) fn describe_grid(comm: &Comm, [lengths, periodic, own]: [Output<i32>; 3]) -> Result {
    let grid = comm.grid()?;
    lengths.put(&grid.lengths)?;
    periodic.put(&grid.periodic)?;
    own.put(&grid.coordinates(comm.rank() as i32)?)
}

/// An array with an entry for each dimension of the communicator's grid.
pub(super) unsafe fn per_dimension<'a>(
    comm: &Comm,
    start: *const i32,
    name: &str,
) -> Result<&'a [i32]> {
    // SAFETY: the caller's promise.
    unsafe { array(start, name, comm.grid()?.lengths.len() as i64) }
}

pub(super) unsafe fn graph(ends: &[i32], edges: *const i32) -> Result<Graph> {
    // SAFETY: the caller's promise.
    Graph::new(ends, unsafe { array(edges, "edges", ends.last().map_or(0, |&end| end.max(0)))? })
}

/// What `MPI_UNWEIGHTED` and `MPI_WEIGHTS_EMPTY` point to.
#[unsafe(export_name = "farside_weight_marks")]
static WEIGHT_MARKS: [i32; 2] = [0; 2];

/// The number of edges that these `degrees` add up to.
pub(super) fn total(degrees: &[i32]) -> Result<i64> {
    degrees.iter().map(|&degree| not_negative(degree, "degree", abi::ERR_ARG).map(i64::from)).sum()
}

pub(super) unsafe fn edge_list(ranks: &[i32], weights: *const i32) -> Result<Edges> {
    let ([unweighted, empty], count) = (&WEIGHT_MARKS, ranks.len() as i64);
    ensure!(
        count == 0 || weights != empty,
        ERR_ARG,
        "MPI_WEIGHTS_EMPTY stands for {count} weights"
    );
    // SAFETY: the caller's promise.
    let weights = (weights != unweighted).then(|| unsafe { array(weights, "weights", count) });
    Ok(Edges { ranks: ranks.to_vec(), weights: weights.transpose()?.map(<[_]>::to_vec) })
}

pub(super) fn put_edges(edges: &Edges, ranks: Output<i32>, weights: Output<i32>) -> Result {
    ranks.put_prefix(&edges.ranks)?;
    let wanted = !WEIGHT_MARKS.as_ptr_range().contains(&weights.start.cast_const());
    edges.weights.as_ref().filter(|_| wanted).map_or(Ok(()), |all| weights.put_prefix(all))
}
