//! libfabric as a [`Fabric`].
//!
//! | Module | Its job |
//! |---|---|
//! | `sys`, `api`, `tuning` | The ABI, and the library loaded at run time |
//! | `choose` | The provider and the device |
//! | `lane` | A worker's domain, endpoint and completion queue |
//! | `memory`, `pool` | Registration, and a worker's own buffers |
//! | `peer`, `worker` | Operations, flushes and failures |

mod api;
mod choose;
mod lane;
mod memory;
mod peer;
mod pool;
mod sys;
mod tuning;
mod worker;

use std::ffi::c_int;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use self::api::{Api, Object};
use self::choose::{Candidate, Offer, Traits};
use self::lane::Lane;
use self::pool::Sizes;
use self::worker::OfiWorker;
use crate::fabric::{
    Error, Fabric, MIN_MESSAGE, Needs, Properties, Quality, Result, Rma, TCP_MESSAGE, Worker,
};
use crate::library::{keeping_signals, without_signals};

/// Narrows what [`open_with`] considers. libfabric's own `FI_PROVIDER` narrows it too.
#[derive(Clone, Debug)]
pub struct Choice {
    /// The library's name or path.
    pub library: PathBuf,
    /// The one provider to try, with its layers, such as `tcp;ofi_rxm`.
    pub provider: Option<String>,
    /// The network interface for providers that use the kernel's sockets.
    pub interface: Option<String>,
}

impl Default for Choice {
    /// The system's library and any provider. `FI_TCP_IFACE` names the interface, whatever this release calls its
    /// TCP provider.
    fn default() -> Self {
        let interface = std::env::var("FI_TCP_IFACE").ok().filter(|name| !name.is_empty());
        Self { library: "libfabric.so.1".into(), provider: None, interface }
    }
}

/// Loads libfabric, and opens the best provider that meets `needs`.
pub fn open(needs: Needs) -> Result<Box<dyn Fabric>> {
    open_with(needs, &Choice::default())
}

/// As [`open`], within `choice`.
pub fn open_with(needs: Needs, choice: &Choice) -> Result<Box<dyn Fabric>> {
    keeping_signals(|| {
        let api = Api::load(&choice.library)?;
        let mut candidates = tuning::with_defaults(|| choose::candidates(&api, choice)).into_iter();
        let mut refusals = Vec::new();
        while let Some(candidate) = candidates.next() {
            let offer = candidate.offer(&api, needs, choice).map_err(Error::Failed);
            match offer.and_then(|offer| Ofi::new(api, &candidate, offer, needs)) {
                Ok(mut ofi) => {
                    refusals.extend(candidates.map(|other| format!("{}: ranks lower", other.name)));
                    ofi.properties.remarks.extend(refusals);
                    return Ok(Box::new(ofi) as Box<dyn Fabric>);
                }
                Err(reason) => refusals.push(format!("{}: {reason}", candidate.name)),
            }
        }
        if refusals.is_empty() {
            let called = choice.provider.as_ref().map(|name| format!(" called {name}"));
            refusals.push(format!("none{} has a device here", called.unwrap_or_default()));
        }
        if let Ok(filter) = std::env::var("FI_PROVIDER") {
            refusals.push(format!("FI_PROVIDER is {filter:?}"));
        }
        Err(Error::Failed(format!(
            "{} has no usable provider ({})",
            api.name(),
            refusals.join(". ")
        )))
    })
}

/// The chosen provider, as every worker needs it.
struct Provider {
    api: Api,
    fabric: Object<sys::fid_fabric>,
    traits: Traits,
    sizes: Sizes,
    processes: usize,
    mr_mode: c_int,
    /// A message may come from two buffers.
    gathers: bool,
}

impl Provider {
    /// Whether it asks for this registration mode.
    fn asks(&self, mode: c_int) -> bool {
        self.mr_mode & mode != 0
    }
}

struct Ofi {
    properties: Properties,
    /// Lanes that are open and have no worker yet, and the offer from which to open more.
    stock: Mutex<(Vec<Lane>, Offer)>,
    provider: Arc<Provider>,
}

impl Ofi {
    /// Opens the first lanes too: only that shows that the provider works.
    fn new(api: Api, candidate: &Candidate, mut offer: Offer, needs: Needs) -> Result<Self> {
        let (traits, scalable) = (candidate.traits, offer.scalable);
        let mut info = offer.info();
        let max_transfer = info.endpoint.max_msg_size.min(1 << 30);
        if max_transfer < MIN_MESSAGE {
            return Err(Error::Failed(format!("its messages hold only {max_transfer} bytes")));
        }
        let message = traits.eager.min(max_transfer);
        let provider = Arc::new(Provider {
            api,
            fabric: api.open_fabric(&mut info)?,
            traits,
            sizes: Sizes {
                message,
                slots: info.tx.size.min(256),
                receives: info.rx.size.min((1 << 20) / message),
            },
            processes: needs.processes,
            mr_mode: info.domain.mr_mode,
            gathers: info.tx.iov_limit >= 2,
        });
        let mut remarks = vec![format!("device {} on {}", info.device(), info.network())];
        let lanes = Lane::open(&provider, &mut offer)?;
        if needs.native_atomics {
            lanes[0].domain.check_atomics()?;
        }
        if scalable {
            remarks.push(format!("scalable endpoints with {} contexts each", lanes.len()));
        }
        if lanes[0].queue.fd.is_none() {
            remarks.push("no descriptor to sleep on, so an idle process polls".into());
        }
        // Over sockets, RMA saves a copy but costs more calls, and is fastest in short pieces.
        let hardware = traits.quality >= Quality::LayeredRdma;
        let rma = Rma {
            max_transfer: if hardware { max_transfer } else { max_transfer.min(TCP_MESSAGE) },
            faster_from: if hardware { 0 } else { 4 * message },
            registers_local: provider.asks(sys::FI_MR_LOCAL),
            atomics: needs.native_atomics,
        };
        let properties = Properties {
            library: api.name(),
            provider: candidate.name.clone(),
            remarks,
            quality: traits.quality,
            max_message: message,
            rma: Some(rma),
        };
        Ok(Self { properties, stock: Mutex::new((lanes, offer)), provider })
    }
}

impl Fabric for Ofi {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn worker(&self) -> Result<Box<dyn Worker>> {
        // Some providers start a thread for each domain or endpoint.
        without_signals(|| {
            let (lanes, offer) = &mut *self.stock.lock().unwrap();
            if lanes.is_empty() {
                *lanes = Lane::open(&self.provider, offer)?;
            }
            Ok(Box::new(OfiWorker::new(lanes.remove(0))?) as Box<dyn Worker>)
        })
    }
}
