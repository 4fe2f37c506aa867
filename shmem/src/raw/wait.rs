//! Waits and tests on this PE's symmetric words.

use farside_runtime::observe::{self, Address};
use farside_runtime::{Result, check_symmetric, ensure, shm, wait};
use std::cell::Cell;
use std::fmt::{self, Formatter};
use std::sync::atomic::{Ordering, fence};

/// How a word is compared with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cmp {
    /// The word equals the value.
    Eq,
    /// The word differs from the value.
    Ne,
    /// The word is greater.
    Gt,
    /// The word is greater or equal.
    Ge,
    /// The word is less.
    Lt,
    /// The word is less or equal.
    Le,
}

impl Cmp {
    /// In the order of their C values.
    pub const ALL: [Self; 6] = [Self::Eq, Self::Ne, Self::Gt, Self::Ge, Self::Lt, Self::Le];

    fn sign(self) -> &'static str {
        ["==", "!=", ">", ">=", "<", "<="][self as usize]
    }

    /// Whether `word` compares so with `value`.
    #[inline(always)]
    pub fn holds<T: Ord>(self, word: T, value: T) -> bool {
        // One bit each for less, equal and greater, so that a spin loop has no jump table in it.
        let accepted = [0b010, 0b101, 0b100, 0b110, 0b001, 0b011][self as usize];
        accepted >> (word.cmp(&value) as i8 + 1) & 1 != 0
    }
}

/// Words, and what each is waited for. `value(i)` is `None` for a word that is left out.
///
/// A `wait_` method returns once its `test_` twin would succeed, or at once if all are left out.
pub struct Watch<T, V> {
    words: *const T,
    len: usize,
    cmp: Cmp,
    value: V,
}

impl<T: Copy + Ord + fmt::Display, V: Fn(usize) -> Option<T>> Watch<T, V> {
    /// Checks that the `len` words are symmetric and aligned.
    ///
    /// # Safety
    /// `T` is an integer, and the words are not freed while the watch lives.
    #[inline]
    pub unsafe fn new(words: *const T, len: usize, cmp: Cmp, value: V) -> Result<Self> {
        check_symmetric(words.cast(), len.saturating_mul(size_of::<T>()), true)?;
        let width = size_of::<T>();
        ensure!(
            len == 0 || words.is_aligned(),
            InvalidArgument,
            "address {words:p} is misaligned: it must be a multiple of {width}"
        );
        Ok(Self { words, len, cmp, value })
    }

    /// The word at `index`, if it is watched and its condition holds.
    #[inline]
    fn satisfied(&self, index: usize) -> Option<T> {
        let value = (self.value)(index)?;
        // SAFETY: `new` checked the words. An aligned word is read by a single load.
        let word = unsafe { shm::load(self.words.add(index)) };
        // What was put before the word changed is visible once the change is.
        self.cmp.holds(word, value).then_some(word).inspect(|_| fence(Ordering::Acquire))
    }

    fn watched(&self) -> impl Iterator<Item = usize> {
        (0..self.len).filter(|&index| (self.value)(index).is_some())
    }

    /// Waits for `check`. Meanwhile the word at `index`, which is watched, shows what for.
    #[inline(always)]
    fn until<R>(&self, index: usize, mut check: impl FnMut() -> Option<R>) -> R {
        check().unwrap_or_else(|| {
            observe::describing(|f| self.describe(index, f), || wait::until(check))
        })
    }

    #[cold]
    fn describe(&self, index: usize, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(value) = (self.value)(index) else { return Ok(()) };
        let word = self.words.wrapping_add(index);
        // SAFETY: `new` checked the words.
        let now = unsafe { shm::load(word) };
        write!(f, "({} {} {value}), now {now}", Address(word.addr()), self.cmp.sign())?;
        if self.len == 1 { Ok(()) } else { write!(f, ", word {index} of {}", self.len) }
    }

    /// Waits for the first word, which is watched, and returns the value that satisfied it.
    #[inline]
    pub fn wait_first(&self) -> T {
        assert!(self.len > 0);
        self.until(0, || self.satisfied(0))
    }

    /// Whether all are satisfied.
    #[inline]
    pub fn test_all(&self) -> bool {
        polled(self.watched().all(|index| self.satisfied(index).is_some()).then_some(())).is_some()
    }

    /// Waits for each in turn.
    pub fn wait_all(&self) {
        self.watched().for_each(|index| _ = self.until(index, || self.satisfied(index)));
    }

    /// One that is satisfied. Repeated calls take all that are in turn.
    pub fn test_any(&self) -> Option<usize> {
        polled(self.find_next())
    }

    /// See [`test_any`](Self::test_any).
    pub fn wait_any(&self) -> Option<usize> {
        self.watched().next().map(|first| self.until(first, || self.find_next()))
    }

    /// Gives `found` the running count and the index of each that is satisfied. Returns how many.
    pub fn test_some(&self, mut found: impl FnMut(usize, usize)) -> usize {
        polled(self.find_all(&mut found)).unwrap_or(0)
    }

    /// See [`test_some`](Self::test_some).
    pub fn wait_some(&self, mut found: impl FnMut(usize, usize)) -> usize {
        self.watched().next().map_or(0, |first| self.until(first, || self.find_all(&mut found)))
    }

    fn find_all(&self, found: &mut impl FnMut(usize, usize)) -> Option<usize> {
        let satisfied = (0..self.len).filter(|&index| self.satisfied(index).is_some());
        satisfied
            .enumerate()
            .inspect(|&(count, index)| found(count, index))
            .last()
            .map(|(count, _)| count + 1)
    }

    fn find_next(&self) -> Option<usize> {
        CURSORS.with(|cursors| {
            let key = (self.words.addr(), self.len);
            let cursor =
                &cursors.by_array[(key.0.wrapping_mul(MIXER) >> 60) % cursors.by_array.len()];
            let start = if cursor.get().0 == key {
                cursor.get().1
            } else {
                cursors.random() % self.len.max(1)
            };
            let index =
                (start..self.len).chain(0..start).find(|&index| self.satisfied(index).is_some());
            cursor.set((key, index.map_or(start, |index| index + 1)));
            index
        })
    }
}

/// A test that fails gives others a turn.
#[inline]
fn polled<T>(outcome: Option<T>) -> Option<T> {
    if outcome.is_none() {
        wait::idle();
    }
    outcome
}

/// 2⁶⁴ divided by the golden ratio. A product with it has well-mixed high bits.
pub(super) const MIXER: usize = 0x9e37_79b9_7f4a_7c15;

/// Where a thread's next search of each recent array starts. A search of any other array starts at
/// random, so no pattern of calls can starve a word.
struct Cursors {
    by_array: [Cell<((usize, usize), usize)>; 16],
    seed: Cell<usize>,
}

impl Cursors {
    fn random(&self) -> usize {
        self.seed.set(self.seed.get().wrapping_mul(MIXER).wrapping_add(1));
        self.seed.get() >> 32
    }
}

thread_local! {
    static CURSORS: Cursors = const { Cursors { by_array: [const { Cell::new(((0, 0), 0)) }; 16], seed: Cell::new(0) } };
}
