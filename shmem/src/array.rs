//! One array that is spread over all PEs.
//!
//! A batch starts all its operations before it waits for any, so across nodes those for one PE
//! share messages.

use crate::agreement::{Kind, Request};
use crate::failure::{check_range, fail};
use crate::{Atomic, Frozen, Mode, Op, Private, Readable, Remote, Shared, Shmem, Strides};
use crate::{Symmetric, Word, context};
use bytemuck::Pod;
use farside_runtime::{Result, observed_call};
use std::iter::StepBy;
use std::ops::Range;

/// Which PE owns each element of a [`DistArray`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// Each PE owns `len.div_ceil(n_pes)` elements in a row, until none are left.
    Block,
    /// Element `i` is on PE `i % n_pes`.
    Cyclic,
}

#[derive(Clone, Copy, Debug)]
struct Layout {
    distribution: Distribution,
    len: usize,
    pes: usize,
    /// The most elements on any PE.
    per_pe: usize,
}

impl Layout {
    fn new(distribution: Distribution, len: usize, pes: usize) -> Self {
        Self { distribution, len, pes, per_pe: len.div_ceil(pes) }
    }

    #[inline(always)]
    fn locate(&self, index: usize) -> (usize, usize) {
        match self.distribution {
            Distribution::Block => (index / self.per_pe, index % self.per_pe),
            Distribution::Cyclic => (index % self.pes, index / self.pes),
        }
    }

    /// From one index of a PE to its next.
    fn step(&self) -> usize {
        match self.distribution {
            Distribution::Block => 1,
            Distribution::Cyclic => self.pes,
        }
    }

    /// The indices within `range` that `pe` owns.
    fn owned(&self, pe: usize, range: Range<usize>) -> StepBy<Range<usize>> {
        let part = match self.distribution {
            Distribution::Block => {
                range.start.max(pe * self.per_pe)..range.end.min((pe + 1) * self.per_pe)
            }
            Distribution::Cyclic => {
                range.start + (pe + self.pes - range.start % self.pes) % self.pes..range.end
            }
        };
        part.step_by(self.step())
    }

    /// For each PE that owns some of `range`, the first such index and their number.
    fn runs(&self, range: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
        (0..self.pes).filter_map(move |pe| {
            let mut owned = self.owned(pe, range.clone());
            let count = owned.len();
            Some((owned.next()?, count))
        })
    }
}

/// An array with one index space, whose elements are spread over all PEs.
///
/// It has a [`Mode`] as a [`Symmetric`] array does, and uses the default context.
///
/// ```
/// # use shmem::*;
/// # Shmem::run(3, |shmem| {
/// let mut squares = DistArray::<usize, Private>::new(shmem, 100, Distribution::Cyclic)?;
/// for (index, square) in squares.local_indices().zip(squares.local_mut()) {
///     *square = index * index;
/// }
/// let squares = squares.into_mode::<Frozen>(shmem);
/// assert_eq!(squares.read(12), 144);
/// assert_eq!(squares.gather(&[99, 2, 50]), [9801, 4, 2500]);
/// # Ok(()) });
/// ```
pub struct DistArray<'s, T, M = Shared> {
    storage: Symmetric<'s, T, M>,
    layout: Layout,
    my_pe: usize,
}

impl<'s, T: Pod, M: Mode> DistArray<'s, T, M> {
    /// Collective. An array of `len` zeros in all. It fails as [`Shmem::alloc`] does.
    #[track_caller]
    pub fn new(shmem: &'s Shmem, len: usize, distribution: Distribution) -> Result<Self> {
        let _call = observed_call!(blocking "DistArray::new");
        let text = format_args!("distributes {len} elements as {distribution:?}");
        shmem.settle(Request::new(Kind::Distribute, len, distribution as u64, text));
        let layout = Layout::new(distribution, len, shmem.n_pes());
        Ok(Self { storage: shmem.alloc(layout.per_pe)?, layout, my_pe: shmem.my_pe() })
    }

    /// The number of elements on all PEs together.
    pub fn len(&self) -> usize {
        self.layout.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The PE that owns element `index`, and the element's place among that PE's.
    #[inline(always)]
    #[track_caller]
    pub fn locate(&self, index: usize) -> (usize, usize) {
        check_range(index, 1, self.len());
        self.layout.locate(index)
    }

    /// The indices of this PE's elements, in the order of its local slice.
    pub fn local_indices(&self) -> StepBy<Range<usize>> {
        self.layout.owned(self.my_pe, 0..self.len())
    }

    /// The symmetric array underneath, for other operations at the places that
    /// [`locate`](Self::locate) gives.
    pub fn storage(&self) -> &Symmetric<'s, T, M> {
        &self.storage
    }

    /// Collective. See [`Symmetric::into_mode`].
    #[track_caller]
    #[must_use]
    pub fn into_mode<N: Mode>(self, shmem: &Shmem) -> DistArray<'s, T, N> {
        DistArray { storage: self.storage.into_mode(shmem), layout: self.layout, my_pe: self.my_pe }
    }

    #[inline(always)]
    #[track_caller]
    fn owner(&self, index: usize) -> (Remote<'_, T, M>, usize) {
        let (pe, place) = self.locate(index);
        (self.storage.on(pe), place)
    }

    /// Checks a whole batch, since the closure that runs it cannot name the program's line.
    #[track_caller]
    fn check(&self, indices: impl Iterator<Item = usize>) {
        if let Some(greatest) = indices.max() {
            check_range(greatest, 1, self.len());
        }
    }
}

impl<T: Pod> DistArray<'_, T, Frozen> {
    /// This PE's elements.
    pub fn local(&self) -> &[T] {
        &self.storage[..self.local_indices().len()]
    }
}

impl<T: Pod> DistArray<'_, T, Private> {
    /// This PE's elements.
    pub fn local(&self) -> &[T] {
        &self.storage[..self.local_indices().len()]
    }

    /// This PE's elements.
    pub fn local_mut(&mut self) -> &mut [T] {
        let len = self.local_indices().len();
        &mut self.storage[..len]
    }
}

impl<T: Pod, M: Readable> DistArray<'_, T, M> {
    /// Gets one element.
    #[inline]
    #[track_caller]
    pub fn read(&self, index: usize) -> T {
        let (owner, place) = self.owner(index);
        owner.read(place)
    }

    /// Fills `dest` with the elements from `at` on.
    #[track_caller]
    pub fn get(&self, at: usize, dest: &mut [T]) {
        check_range(at, dest.len(), self.len());
        for (first, count) in self.layout.runs(at..at + dest.len()) {
            let (owner, place) = self.owner(first);
            let strides = Strides { count, block: 1, source: 1, dest: self.layout.step() };
            owner.get_strided(place, &mut dest[first - at..], strides);
        }
    }

    /// Gets the elements at `indices`, as one batch.
    #[track_caller]
    pub fn gather(&self, indices: &[usize]) -> Vec<T> {
        self.check(indices.iter().copied());
        let mut values = vec![T::zeroed(); indices.len()];
        context::DEFAULT.scope(|scope| {
            for (&index, value) in indices.iter().zip(&mut values) {
                let (owner, place) = self.owner(index);
                owner.get_nbi(scope, place, std::slice::from_mut(value));
            }
        });
        values
    }
}

impl<T: Pod> DistArray<'_, T, Shared> {
    /// Puts one element. It completes as any put does.
    #[inline]
    #[track_caller]
    pub fn write(&self, index: usize, value: T) {
        let (owner, place) = self.owner(index);
        owner.write(place, value);
    }

    /// Copies `source` to the elements from `at` on. It completes as any put does.
    #[track_caller]
    pub fn put(&self, at: usize, source: &[T]) {
        check_range(at, source.len(), self.len());
        for (first, count) in self.layout.runs(at..at + source.len()) {
            let (owner, place) = self.owner(first);
            let strides = Strides { count, block: 1, source: self.layout.step(), dest: 1 };
            owner.put_strided(place, &source[first - at..], strides);
        }
    }

    /// Puts each value at its index, as one batch that is complete on return. An index that comes
    /// twice is a race between its values.
    ///
    /// ```
    /// # use shmem::*;
    /// # Shmem::run(2, |shmem| {
    /// let letters = DistArray::<u8>::new(shmem, 4, Distribution::Block)?;
    /// if shmem.my_pe() == 0 {
    ///     letters.scatter(&[3, 0, 2, 1], b"tpso");
    /// }
    /// shmem.barrier();
    /// let mut word = [0; 4];
    /// letters.get(0, &mut word);
    /// assert_eq!(&word, b"post");
    /// # Ok(()) });
    /// ```
    #[track_caller]
    pub fn scatter(&self, indices: &[usize], values: &[T]) {
        if indices.len() != values.len() {
            fail(format_args!("there are {} indices for {} values", indices.len(), values.len()));
        }
        for (&index, &value) in indices.iter().zip(values) {
            self.write(index, value);
        }
        context::DEFAULT.quiet();
    }
}

impl<T: Word> DistArray<'_, T, Atomic> {
    /// Applies `op` to one element, and returns what the element was.
    #[inline]
    #[track_caller]
    pub fn fetch(&self, index: usize, op: Op<T>) -> T {
        let (owner, place) = self.owner(index);
        owner.fetch(place, op)
    }

    /// Applies each operation at its index, as one batch that is complete on return.
    ///
    /// ```
    /// # use shmem::*;
    /// # Shmem::run(2, |shmem| {
    /// let counts = DistArray::<u64, Atomic>::new(shmem, 10, Distribution::Cyclic)?;
    /// counts.update([3, 8, 3].map(|bin| (bin, Op::add(1))));
    /// shmem.barrier();
    /// assert_eq!(counts.fetch_all(&[(3, Op::load()), (8, Op::load())]), [4, 2]);
    /// # Ok(()) });
    /// ```
    #[inline]
    #[track_caller]
    pub fn update(&self, batch: impl IntoIterator<Item = (usize, Op<T>)>) {
        for (index, op) in batch {
            let (owner, place) = self.owner(index);
            owner.update(place, op);
        }
        context::DEFAULT.quiet();
    }

    /// As [`update`](Self::update), and returns what each element was.
    #[track_caller]
    pub fn fetch_all(&self, batch: &[(usize, Op<T>)]) -> Vec<T> {
        self.check(batch.iter().map(|&(index, _)| index));
        let mut olds = vec![T::zeroed(); batch.len()];
        context::DEFAULT.scope(|scope| {
            for (&(index, op), old) in batch.iter().zip(&mut olds) {
                let (owner, place) = self.owner(index);
                owner.fetch_nbi(scope, place, op, old);
            }
        });
        olds
    }
}

impl<T, M: Mode> std::fmt::Debug for DistArray<'_, T, M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Layout { len, distribution, .. } = self.layout;
        write!(f, "{len} elements distributed as {distribution:?} over {:?}", self.storage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn owned_indices_are_those_that_locate_there_in_order() {
        for distribution in [Distribution::Block, Distribution::Cyclic] {
            for (len, pes) in (0..20).flat_map(|len| (1..7).map(move |pes| (len, pes))) {
                let layout = Layout::new(distribution, len, pes);
                for pe in 0..pes {
                    let places = layout.owned(pe, 0..len).map(|index| layout.locate(index).1);
                    assert!(places.clone().eq(0..places.len()) && places.len() <= layout.per_pe);
                    for range in (0..=len).flat_map(|end| (0..=end).map(move |start| start..end)) {
                        let expected = range.clone().filter(|&index| layout.locate(index).0 == pe);
                        assert!(layout.owned(pe, range).eq(expected));
                    }
                }
            }
        }
    }
}
