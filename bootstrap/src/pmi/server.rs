//! The launcher's side of PMI-1, as a state machine without I/O.

use super::{BASE64, field};
use base64::Engine;
use std::collections::HashMap;

/// How far a PE has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// It has not connected, and may be no parallel program at all.
    Unknown,
    /// Between init and finalize: the other PEs depend on it.
    Active,
    /// It has finalized.
    Finalized,
}

/// What the supervisor must do about a request.
#[derive(Debug, PartialEq)]
pub enum Event {
    Nothing,
    Reply(String),
    /// Send this to every PE.
    Broadcast(&'static str),
    Abort {
        status: i32,
        message: Option<String>,
    },
    ExecFailed {
        errno: i32,
    },
    Malformed,
}

pub struct Server {
    stages: Vec<Stage>,
    in_barrier: Vec<bool>,
    waiting: usize,
    store: HashMap<String, String>,
}

impl Server {
    pub fn new(size: usize) -> Self {
        // MPICH learns from this key that all ranks share a node.
        let mapping = ("PMI_process_mapping".into(), format!("(vector,(0,1,{size}))"));
        Self {
            stages: vec![Stage::Unknown; size],
            in_barrier: vec![false; size],
            waiting: 0,
            store: HashMap::from([mapping]),
        }
    }

    pub fn stage(&self, rank: usize) -> Stage {
        self.stages[rank]
    }

    /// Whether a barrier has begun that still needs `rank`.
    pub fn awaits(&self, rank: usize) -> bool {
        self.waiting > 0 && !self.in_barrier[rank]
    }

    pub fn handle(&mut self, rank: usize, line: &str) -> Event {
        self.serve(rank, line).unwrap_or(Event::Malformed)
    }

    fn serve(&mut self, rank: usize, line: &str) -> Option<Event> {
        let size = self.stages.len();
        let reply = |text: &str| Event::Reply(format!("cmd={text}"));
        Some(match field(line, "cmd")? {
            "init" => {
                self.stages[rank] = Stage::Active;
                let code = if field(line, "pmi_version")? == "1" { 0 } else { -1 };
                reply(&format!("response_to_init pmi_version=1 pmi_subversion=1 rc={code}"))
            }
            "get_maxes" => reply("maxes kvsname_max=256 keylen_max=64 vallen_max=1024"),
            "get_appnum" => reply("appnum appnum=0"),
            "get_my_kvsname" => reply("my_kvsname kvsname=farside"),
            "get_universe_size" => reply(&format!("universe_size size={size}")),
            "put" => {
                // A script may run several programs in turn, so a key can come again.
                self.store.insert(field(line, "key")?.into(), field(line, "value")?.into());
                reply("put_result rc=0 msg=success")
            }
            "get" => match self.store.get(field(line, "key")?) {
                Some(value) => reply(&format!("get_result rc=0 msg=success value={value}")),
                None => reply("get_result rc=-1 msg=key_not_found value=unknown"),
            },
            "barrier_in" if !self.in_barrier[rank] => {
                self.in_barrier[rank] = true;
                self.waiting += 1;
                if self.waiting < size {
                    return Some(Event::Nothing);
                }
                self.in_barrier.fill(false);
                self.waiting = 0;
                Event::Broadcast("cmd=barrier_out")
            }
            "finalize" => {
                self.stages[rank] = Stage::Finalized;
                reply("finalize_ack")
            }
            "active" => {
                let active = field(line, "value")? == "1";
                self.stages[rank] = if active { Stage::Active } else { Stage::Finalized };
                Event::Nothing
            }
            "abort" => {
                let text = field(line, "text").and_then(|text| BASE64.decode(text).ok());
                let message = text.map(|text| String::from_utf8_lossy(&text).into_owned());
                Event::Abort { status: field(line, "exitcode")?.parse().ok()?, message }
            }
            "exec_failed" => Event::ExecFailed { errno: field(line, "errno")?.parse().ok()? },
            _ => return None,
        })
    }
}
