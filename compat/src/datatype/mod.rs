//! Datatypes. Each carries the [`CopyPlan`] of one element, built from those of its parts.

mod arrays;
mod construct;
mod data;
mod external;
#[cfg(test)]
mod tests;

pub use construct::{Contents, Width};
pub use data::{Buffer, Bytes, Data, Numbers, Staged};
pub use external::Representation;

use crate::abi::{self, Element, Handle, UNDEFINED};
use crate::attribute::{Attributed, Attributes};
use crate::object::Kind;
use crate::{Object, Ref, Result, ensure, error, kind};
use construct::Assembly;
use farside_runtime::copy_plan::CopyPlan;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A predefined datatype, as reductions see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Basic {
    /// Its handle.
    pub handle: Handle,
    /// What it holds.
    pub element: Element,
    /// Its packed size.
    pub size: usize,
}

/// A datatype.
pub struct Datatype {
    plan: Arc<CopyPlan>,
    /// The lower and upper bound.
    bounds: Range<isize>,
    /// Whether each bound was set by the program, and so holds in types that are built from it.
    marked: [bool; 2],
    true_bounds: Range<isize>,
    alignment: usize,
    committed: AtomicBool,
    /// What all of its elements are, if they are the same.
    basic: Option<Basic>,
    /// Its type signature, as so many of each part. Empty for a single predefined element.
    parts: Vec<(usize, Ref<Datatype>)>,
    /// The number of basic elements.
    elements: usize,
    contents: Contents,
    attributes: Attributes,
}

impl Kind for Datatype {
    kind!(Datatype, DATATYPE_NULL, ERR_TYPE, "datatype");
    const LEAKED: Option<&str> = Some("datatypes");

    fn predefine() {
        let mut made = Vec::<&Object<Self>>::new();
        for &(name, handle, element) in abi::DATATYPES {
            let size = abi::size_of_basic(handle);
            let mut datatype = match element {
                Element::Pair(value, index) => {
                    let find = |part| {
                        made.iter().find(|made| made.handle() == part).expect("pairs come last")
                    };
                    Assembly::pair(find(value), find(index))
                }
                Element::Complex | Element::ExtendedComplex => Self::single(size, size / 2),
                _ => Self::single(size, size.max(1)),
            };
            datatype.basic = Some(Basic { handle, element, size: datatype.size() });
            datatype.marked = [handle == abi::LB, handle == abi::UB];
            datatype.committed = true.into();
            datatype.attributes.set_name(abi::c_name(name).as_bytes());
            made.push(Object::predefine(handle, datatype));
        }
    }
}

impl Attributed for Datatype {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }
}

impl Datatype {
    fn single(size: usize, alignment: usize) -> Self {
        Self {
            plan: Arc::new(CopyPlan::block(size)),
            bounds: 0..size as isize,
            marked: [false; 2],
            true_bounds: 0..size as isize,
            alignment,
            committed: false.into(),
            basic: None,
            parts: Vec::new(),
            elements: size.min(1),
            contents: Contents::new(abi::COMBINER_NAMED, Width::Narrow),
            attributes: Attributes::default(),
        }
    }

    /// Where the bytes of one element lie.
    #[inline]
    pub fn plan(&self) -> &Arc<CopyPlan> {
        &self.plan
    }

    /// The bytes in one element.
    #[inline]
    pub fn size(&self) -> usize {
        self.plan.size()
    }

    /// The distance between elements.
    #[inline]
    pub fn extent(&self) -> isize {
        self.bounds.end.wrapping_sub(self.bounds.start)
    }

    /// The lower and upper bound.
    pub fn bounds(&self) -> Range<isize> {
        self.bounds.clone()
    }

    /// From the lowest byte of one element to past its highest.
    #[inline]
    pub fn true_bounds(&self) -> Range<isize> {
        self.true_bounds.clone()
    }

    /// The strictest alignment among its elements.
    pub fn alignment(&self) -> usize {
        self.alignment
    }

    /// The predefined datatype of all its elements, if there is one.
    #[inline]
    pub fn basic(&self) -> Option<&Basic> {
        self.basic.as_ref()
    }

    /// How it was made.
    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    /// Lets it be used in communication.
    pub fn commit(&self) {
        self.committed.store(true, Ordering::Relaxed);
    }

    /// The number of whole elements in `bytes`, or `MPI_UNDEFINED`.
    pub fn count_in(&self, bytes: usize) -> i64 {
        let whole = bytes.is_multiple_of(self.size());
        if whole { bytes.checked_div(self.size()).unwrap_or(0) as i64 } else { UNDEFINED.into() }
    }

    /// The number of basic elements in `bytes`, or `MPI_UNDEFINED`.
    pub fn elements_in(&self, bytes: usize) -> i64 {
        let elements = self.convert(bytes, Self::size, |part| part.elements);
        elements.map_or(UNDEFINED.into(), |elements| elements as i64)
    }

    /// The bytes in so many basic elements.
    pub fn bytes_in(&self, elements: i64) -> Result<usize> {
        let bytes =
            self.convert(error::count(elements, "count")?, |part| part.elements, Self::size);
        bytes
            .ok_or_else(|| error!(ERR_COUNT, "no message has {elements} elements of this datatype"))
    }

    /// Measures a prefix of the repeated type signature, given in one unit, in another.
    fn convert(
        &self,
        amount: usize,
        from: fn(&Self) -> usize,
        to: fn(&Self) -> usize,
    ) -> Option<usize> {
        let Some(whole) = amount.checked_div(from(self)) else { return Some(0) };
        let (mut rest, mut total) = (amount % from(self), whole.checked_mul(to(self))?);
        for (count, part) in &self.parts {
            let taken = rest.min(count * from(part));
            total += if taken == 0 { 0 } else { part.convert(taken, from, to)? };
            rest -= taken;
        }
        (rest == 0).then_some(total)
    }

    /// Frees the program's handle.
    pub unsafe fn free(handle: &mut Handle) -> Result {
        // SAFETY: the caller's promise.
        unsafe {
            let datatype = Object::<Self>::get(*handle)?;
            ensure!(!datatype.is_permanent(), ERR_TYPE, "{} is predefined", datatype.label());
            Object::<Self>::free(handle, Object::delete_attributes)
        }
    }

    /// The predefined datatype of a class and size.
    pub fn matching(class: i32, size: i32) -> Result<Handle> {
        let choices: &[Handle] = match class {
            abi::TYPECLASS_REAL => &[abi::REAL2, abi::REAL4, abi::REAL8, abi::REAL16],
            abi::TYPECLASS_INTEGER => {
                &[abi::INTEGER1, abi::INTEGER2, abi::INTEGER4, abi::INTEGER8, abi::INTEGER16]
            }
            abi::TYPECLASS_COMPLEX => {
                &[abi::COMPLEX4, abi::COMPLEX8, abi::COMPLEX16, abi::COMPLEX32]
            }
            _ => return Err(error!(ERR_ARG, "{class} is not a class of datatypes")),
        };
        let found = choices.iter().find(|&&handle| abi::size_of_basic(handle) == size as usize);
        found
            .copied()
            .ok_or_else(|| error!(ERR_ARG, "no datatype of class {class} has {size} bytes"))
    }

    /// The predefined pair of a value and an index, or `MPI_DATATYPE_NULL`.
    pub fn pair_of(value: Handle, index: Handle) -> Handle {
        let found = abi::DATATYPES.iter().find(|entry| entry.2 == Element::Pair(value, index));
        found.map_or(abi::DATATYPE_NULL, |entry| entry.1)
    }
}

impl Object<Datatype> {
    /// What messages call it.
    pub fn label(&self) -> String {
        let name = self.attributes.name();
        if name.is_empty() {
            return format!("datatype {:#x}", self.handle());
        }
        name.escape_ascii().to_string()
    }

    /// Whether the program may not free it.
    pub fn is_permanent(&self) -> bool {
        let fortran = abi::COMBINER_F90_REAL..=abi::COMBINER_F90_INTEGER;
        self.is_predefined() || fortran.contains(&self.contents.combiner)
    }

    /// Refuses a datatype that is not committed.
    #[inline]
    pub fn check_committed(&self) -> Result {
        ensure!(
            self.committed.load(Ordering::Relaxed),
            ERR_TYPE,
            "{} is not committed",
            self.label()
        );
        Ok(())
    }
}
