//! Error handlers, and how an error reaches one.

use crate::abi::{self, Handle};
use crate::object::Kind;
use crate::{Comm, Error, Object, Ref, Result, ensure, error, kind, world};
use std::sync::Mutex;

/// A handler in C: it gets the object and the code.
pub type HandlerFn = unsafe extern "C" fn(*mut Handle, *mut i32, ...);

/// What happens on an error.
pub enum Errhandler {
    /// The job ends.
    Fatal,
    /// The call returns a code.
    Return,
    /// The program's function runs, and then the call returns a code.
    User {
        /// The null handle of the kind of object that it is for.
        owner: Handle,
        /// The function.
        function: HandlerFn,
    },
}

impl Kind for Errhandler {
    kind!(Errhandler, ERRHANDLER_NULL, ERR_ERRHANDLER, "error handler");

    fn predefine() {
        Object::predefine(abi::ERRORS_ARE_FATAL, Self::Fatal);
        Object::predefine(abi::ERRORS_ABORT, Self::Fatal);
        Object::predefine(abi::ERRORS_RETURN, Self::Return);
    }
}

impl Errhandler {
    /// A handler for the kind of object whose null handle is `owner`.
    pub fn create(owner: Handle, function: Option<HandlerFn>) -> Result<Handle> {
        let function = function.ok_or_else(|| error!(ERR_ARG, "the function is null"))?;
        Ok(Ref::new(Self::User { owner, function }).into_handle())
    }
}

/// The handler of one object. It starts as `MPI_ERRORS_ARE_FATAL`.
pub struct HandlerSlot(Mutex<Ref<Errhandler>>);

impl Default for HandlerSlot {
    fn default() -> Self {
        Self::starting_as(abi::ERRORS_ARE_FATAL)
    }
}

impl Clone for HandlerSlot {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.get()))
    }
}

impl HandlerSlot {
    /// The handler.
    pub fn get(&self) -> Ref<Errhandler> {
        self.0.lock().unwrap().clone()
    }

    /// One that starts as a predefined `handler`.
    pub fn starting_as(handler: Handle) -> Self {
        Self(Mutex::new(Object::<Errhandler>::named(handler).share()))
    }

    /// The object `handle`, with this handler.
    pub fn culprit(&self, handle: Handle) -> Culprit {
        Culprit(handle, self.get())
    }

    /// Sets the handler of an object of kind `T`.
    pub fn set<T: Kind>(&self, handler: &Object<Errhandler>) -> Result {
        self.set_for(T::NULL, handler)
    }

    /// Sets the handler of an object of the kind whose null handle is `kind`.
    pub fn set_for(&self, kind: Handle, handler: &Object<Errhandler>) -> Result {
        let fits = !matches!(**handler, Errhandler::User { owner, .. } if owner != kind);
        ensure!(
            fits,
            ERR_ARG,
            "error handler {:#x} is for another kind of object",
            handler.handle()
        );
        *self.0.lock().unwrap() = handler.share();
        Ok(())
    }
}

/// A kind of object on which errors are raised.
pub trait Handled: Kind {
    /// Its handler.
    fn handler(&self) -> &HandlerSlot;
}

/// An object on which an error is raised, with its handler at the time.
#[derive(Clone)]
pub struct Culprit(Handle, Ref<Errhandler>);

impl Culprit {
    /// That of `object`.
    pub fn of<T: Handled>(object: &Object<T>) -> Self {
        object.handler().culprit(object.handle())
    }

    /// That of the object that `handle` names, if there is one.
    pub unsafe fn find<T: Handled>(handle: Handle) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { Object::<T>::get(handle) }.ok().map(Self::of)
    }

    /// That of a call which is to make an object with `handler`, if that is one.
    pub unsafe fn unborn(handler: Handle) -> Option<Self> {
        // SAFETY: the caller's promise.
        Some(Self(abi::COMM_NULL, unsafe { Object::<Errhandler>::get(handler) }.ok()?.share()))
    }

    /// Runs the handler on a code of the program's.
    pub fn call(&self, routine: &str, code: i32) {
        let text = error::describe(code).unwrap_or_default();
        self.handle(routine, code, format_args!("code {code}: {}", String::from_utf8_lossy(&text)));
    }

    fn handle(&self, routine: &str, mut code: i32, cause: impl std::fmt::Display) {
        match **self.1 {
            Errhandler::Fatal => farside_runtime::fatal(routine, cause),
            Errhandler::Return => {}
            Errhandler::User { function, .. } => {
                // A file's handle is as wide as a pointer. Others read the low half.
                let mut handle = self.0 as u32 as usize;
                // SAFETY: the program gave this function for just this call.
                unsafe { function((&raw mut handle).cast(), &raw mut code) }
            }
        }
    }
}

/// Hands an error of `routine` to the handler of its own culprit, or else of `argument`, and gives
/// the code to return.
///
/// An error with no object goes to `MPI_COMM_SELF`. Programs from before MPI 4 expect
/// `MPI_COMM_WORLD`, so that gets it while the former has the default handler.
#[cold]
#[inline(never)]
pub fn raise(routine: &str, error: Error, argument: Option<Culprit>) -> i32 {
    let general = || {
        world::check_running().ok()?;
        let [own, all] =
            [abi::COMM_SELF, abi::COMM_WORLD].map(Object::<Comm>::named).map(Culprit::of);
        Some(if own.1.handle() == abi::ERRORS_ARE_FATAL { all } else { own })
    };
    let Some(culprit) = error.culprit().or(argument).or_else(general) else {
        farside_runtime::fatal(routine, error)
    };
    let code = error.code(routine);
    culprit.handle(routine, code, error);
    code
}
