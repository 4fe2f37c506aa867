//! Starts a job.

use farside_bootstrap::job::Job;

fn main() -> std::io::Result<std::process::ExitCode> {
    let mut words = std::env::args_os().skip(2);
    let size = words.next().and_then(|size| size.to_str()?.parse().ok());
    let size = size.ok_or_else(|| std::io::Error::other("usage: oshrun -n N PROGRAM..."))?;
    let job = Job { own_process: true, name: "oshrun", ..Job::new(words.collect(), size) };
    job.run().map(Into::into)
}
