//! Giving a job its engine, and showing the job to the engine as its [`Host`].

use super::Net;
use super::choose::{self, Opened};
use super::core::{Config, Host, Limits};
use crate::memory::{HUGE_PAGE, globals};
use crate::{Error, Job, Result};
use farside_transports::mailbox;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Mutex, Once};
use std::time::Duration;

const DEFAULT_TIMEOUT_SECONDS: usize = 60;
const MAX_PORTS: usize = 33;
/// Where the mailbox lies in the page that starts with a segment's control block.
const MAILBOX: usize = HUGE_PAGE / 2;
const _: () = assert!(
    size_of::<crate::memory::Control>() <= MAILBOX && MAILBOX + mailbox::MAILBOX_BYTES <= HUGE_PAGE
);

/// The most ports of this PE: the first, and one for each core that it may use.
fn ports() -> usize {
    (1 + std::thread::available_parallelism().map_or(1, usize::from)).min(MAX_PORTS)
}

impl Net {
    /// Collective. Gives the job an engine if it spans nodes, or has globals that are not mapped.
    pub(crate) fn start(job: &'static Job) -> Result {
        if job.plan().spans_nodes() {
            // Before the library starts its threads.
            super::lock::allow_bias();
            // Over TCP, each port may have a connection to each PE, and one from it.
            crate::host::allow_sockets(2 * ports() * job.size());
            let (opened, max_message, address_key) = choose::open_best(job)?;
            Self::install(job, opened, max_message, Some(address_key))?;
        } else if job.size() > 1 && globals().is_some() && !job.plan().globals_mapped() {
            Self::require(job)?;
        }
        Ok(())
    }

    /// The job's engine. In a job on one node that has none yet, this starts one that works through shared memory.
    /// That is not collective, but a PE answers no peer until it has called this too.
    pub fn require(job: &'static Job) -> Result<&'static Self> {
        static STARTING: Mutex<()> = Mutex::new(());
        let _alone = STARTING.lock().unwrap();
        if let Some(net) = job.net() {
            return Ok(net);
        }
        let mailbox_of =
            |pe| job.segments().address(pe, job.layout().control + MAILBOX).and_then(NonNull::new);
        let mailboxes: Vec<_> =
            (0..job.size()).map(|pe| mailbox_of(pe).expect("the job has one node")).collect();
        // SAFETY: nothing else uses that part of a segment, and the job drops its engine before its segments.
        let opened = Opened::new(unsafe { mailbox::open(&mailboxes, job.rank()) })?;
        let max_message = opened.fabric.properties().max_message;
        Self::install(job, opened, max_message, None)
    }

    fn install(
        job: &'static Job,
        opened: Opened,
        max_message: usize,
        address_key: Option<String>,
    ) -> Result<&'static Self> {
        let seconds = job.settings().timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        let config = Config {
            size: job.size(),
            key: crate::host::fingerprint(job.plan().secret()),
            limits: Limits::for_job(job.size(), max_message),
            nic_atomics: job.uses_nic_atomics(),
            rank: job.rank(),
            ports: ports(),
            crowded: job.plan().is_crowded(job.rank()),
            // On one node no link can be cut, and the launcher sees a PE die.
            timeout: (seconds > 0 && address_key.is_some())
                .then(|| Duration::from_secs(seconds as u64)),
        };
        let host = Box::new(JobHost { job, address_key });
        Ok(job.install_net(Self::new(opened.fabric, opened.worker, config, host)?))
    }

    /// Collective. Completes all operations, includes a launcher barrier, and ends the progress thread.
    pub(crate) fn stop(&self) -> Result {
        let job = Job::current()?;
        if job.plan().spans_nodes() {
            return self.shut_down(|| Ok(job.launcher().barrier()?));
        }
        // A PE that has started no mailbox joins one barrier, and a mailbox needs no second.
        let first = Once::new();
        self.shut_down(|| {
            let mut joined = Ok(());
            first.call_once(|| joined = job.launcher().barrier());
            Ok(joined?)
        })
    }
}

struct JobHost {
    job: &'static Job,
    /// Under which peers have published their addresses, unless they have mailboxes.
    address_key: Option<String>,
}

impl Host for JobHost {
    fn resolve(&self, offset: usize, len: usize) -> Option<*mut u8> {
        self.job.resolve(offset, len)
    }

    fn heap(&self) -> (Range<usize>, *mut u8) {
        let start = self.job.layout().heap;
        (start..start + self.job.heap_extent(), self.job.segments().own(start))
    }

    fn exposed(&self) -> Vec<(Range<usize>, *mut u8)> {
        let (heap, address) = self.heap();
        let mut ranges = vec![(heap.start..heap.end.next_multiple_of(HUGE_PAGE), address)];
        if let Some(globals) = globals() {
            let base = globals.span().start;
            let place = |range: &Range<usize>| {
                (
                    range.start - base..range.end - base,
                    std::ptr::with_exposed_provenance_mut(range.start),
                )
            };
            ranges.extend(globals.ranges().iter().map(place));
        }
        ranges
    }

    fn locate(&self, pe: usize) -> Result<(String, Vec<u8>)> {
        let Some(key) = &self.address_key else {
            return Ok(("this node".into(), mailbox::address(pe)));
        };
        let mut name = self.job.launcher().get(pe, key)?;
        let address =
            name.split_off(name.iter().position(|&byte| byte == 0).map_or(0, |end| end + 1));
        Ok((String::from_utf8_lossy(&name).trim_end_matches('\0').into(), address))
    }

    fn maps(&self, pe: usize) -> bool {
        self.job.segments().control(pe).is_some()
    }

    fn fail(&self, error: &Error, peer_lost: bool) {
        // If the peer has died or ended the job, its launcher knows why, and is about to end this process too.
        if peer_lost {
            std::thread::sleep(Duration::from_secs(1));
        }
        crate::fatal("network", error)
    }
}
