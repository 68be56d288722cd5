//! The launcher's event loop.

use std::io::Read;
use std::time::{Duration, Instant};

use rankwire_runtime::control;
use rustix::process::Signal;
use tokio::sync::mpsc;

use super::host::News;
use super::output::{self, Output};
use super::{Event, Events, input};
use crate::frames::Sender;
use crate::job::Settings;
use crate::notes::Notes;
use crate::protocol::{Down, Stream, Up};
use crate::recording::Recording;
use crate::supervisor::{Action, Policy, Supervisor, Verdict};

/// How often the supervisor is told the time.
const TICK: Duration = Duration::from_millis(100);
/// How long hosts have to clear up after a signal before the launcher leaves them to it.
const LEAVE: Duration = Duration::from_millis(1800);
/// How long an interrupted launcher waits for a reader to take its last output.
const LAST_OUTPUT: Duration = Duration::from_millis(200);

enum HostState {
    Connecting,
    Up(Sender<Down>),
    Refused(String),
    Closed,
}

pub struct Session<'a> {
    settings: &'a Settings,
    supervisor: Supervisor,
    recording: &'a mut Recording,
    hosts: Vec<HostState>,
    /// Each rank's index into `hosts`.
    host_of: Vec<usize>,
    output: Output,
    /// For each rank, whether all of its standard output has come.
    output_ended: Vec<bool>,
    lends_stdout: bool,
    input: Option<Box<dyn Read + Send>>,
    input_taken: Option<std::sync::mpsc::Sender<usize>>,
    events: Events,
    started: bool,
    /// Set by a signal: when to stop waiting for the hosts.
    leave_at: Option<Instant>,
    suspended: Duration,
}

impl<'a> Session<'a> {
    pub fn new(
        settings: &'a Settings,
        output: Output,
        input: Option<Box<dyn Read + Send>>,
        lends_stdout: bool,
        events: Events,
        recording: &'a mut Recording,
    ) -> Self {
        let mut host_of = vec![0; settings.size];
        for (index, placed) in settings.hosts.iter().enumerate() {
            placed.ranks.iter().for_each(|&rank| host_of[rank] = index);
        }
        let names = host_of.iter().map(|&host| settings.hosts[host].host.name.clone()).collect();
        let Settings { keep_going, join_timeout, stall_timeout, .. } = *settings;
        Self {
            settings,
            supervisor: Supervisor::new(names, Policy { keep_going, join_timeout, stall_timeout }),
            recording,
            hosts: settings.hosts.iter().map(|_| HostState::Connecting).collect(),
            host_of,
            output,
            output_ended: vec![false; settings.size],
            lends_stdout,
            input,
            input_taken: None,
            events,
            started: false,
            leave_at: None,
            suspended: Duration::ZERO,
        }
    }

    /// Runs until the hosts are done and the output is written, and gives the exit status.
    pub async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Event>) -> u8 {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut batch = Vec::new();
        while !self.is_over() {
            tokio::select! {
                _ = queue.recv_many(&mut batch, 1024) => {}
                _ = ticks.tick() => {}
            }
            for event in batch.drain(..) {
                self.handle(event).await;
            }
            self.start_when_ready();
            for action in self.supervisor.advance(self.now()) {
                self.perform(action);
            }
        }
        self.finish(queue).await
    }

    /// The supervisor's time, which stands still while the job is suspended.
    fn now(&self) -> Instant {
        Instant::now() - self.suspended
    }

    fn is_over(&self) -> bool {
        let waits = self.hosts.iter().any(|host| matches!(host, HostState::Up(_)));
        self.supervisor.verdict().is_some()
            && (!waits || !self.started || self.leave_at.is_some_and(|at| at <= Instant::now()))
    }

    async fn handle(&mut self, event: Event) {
        match event {
            Event::Host(host, news) => self.hear(host, news),
            Event::Signal(Signal::USR1) => self.supervisor.request_report(self.now()),
            Event::Signal(Signal::TSTP) => self.suspend().await,
            Event::Signal(signal) => {
                if self.leave_at.is_some() {
                    self.broadcast(|| Down::End { signal: Signal::KILL.as_raw() });
                }
                self.leave_at.get_or_insert(Instant::now() + LEAVE);
                self.supervisor.interrupt(signal.as_raw());
            }
            Event::Fault(message) => self.supervisor.fail(Verdict::failure(1, message)),
            Event::OutputClosed => self.supervisor.fail(Verdict::CLOSED_OUTPUT),
            Event::Flushed => {}
        }
    }

    fn hear(&mut self, host: usize, news: News) {
        let now = self.now();
        let placed = &self.settings.hosts[host];
        let owns = |rank| self.host_of.get(rank) == Some(&host);
        match news {
            News::Ready(down) => self.hosts[host] = HostState::Up(down),
            News::Clock(clock) => self.recording.clock(host, clock),
            News::Frame(Up::Output { rank, stream }, bytes) if owns(rank) => {
                self.output_ended[rank] |= stream == Stream::Out && bytes.is_empty();
                if let HostState::Up(down) = &self.hosts[host] {
                    self.output.write((rank, stream), bytes, down.clone());
                }
            }
            News::Frame(Up::Notice { rank }, line) if owns(rank) => match control::decode(&line) {
                Ok(control::Notice::Spans(batch)) => self.recording.add(rank, batch),
                Ok(notice) => self.supervisor.notice(now, rank, notice),
                Err(cause) => {
                    let message = format!(
                        "rank {rank} sent the launcher a record that cannot be read: {cause}"
                    );
                    self.supervisor.fail(Verdict::failure(1, message));
                }
            },
            News::Frame(Up::Exited { rank, exit }, _) if owns(rank) => {
                self.recording.exited(rank, exit);
                self.supervisor.exited(now, rank, exit);
            }
            News::Frame(Up::Taken { bytes }, _) => {
                self.input_taken.iter().for_each(|taken| taken.send(bytes).unwrap_or_default());
            }
            News::Frame(Up::Fault { message, status }, _) => {
                self.supervisor
                    .fail(Verdict::failure(status, format!("{}: {message}", placed.host.name)));
            }
            News::Frame(Up::Note(note), _) => {
                self.output.say(&format!("{}: {note}", placed.host.name))
            }
            News::Frame(..) => {}
            News::Closed(Ok(())) => self.hosts[host] = HostState::Closed,
            News::Closed(Err(why)) if !self.started => self.hosts[host] = HostState::Refused(why),
            News::Closed(Err(why)) => {
                self.hosts[host] = HostState::Closed;
                let unfinished = placed.ranks.iter().filter(|&&rank| !self.output_ended[rank]);
                let unfinished: Vec<usize> = unfinished.copied().collect();
                self.supervisor.host_lost(now, &placed.ranks, &unfinished, &why);
            }
        }
    }

    fn start_when_ready(&mut self) {
        let connecting = || self.hosts.iter().any(|host| matches!(host, HostState::Connecting));
        if self.started || self.supervisor.verdict().is_some() || connecting() {
            return;
        }
        let mut faults = Notes::default();
        for (state, placed) in self.hosts.iter().zip(&self.settings.hosts) {
            if let HostState::Refused(why) = state {
                faults.add(&placed.host.name, Some(why.clone()));
            }
        }
        if !faults.is_empty() {
            let message = faults.lines().collect::<Vec<_>>().join("\nrankwire: ");
            return self.supervisor.fail(Verdict::failure(1, message));
        }
        self.started = true;
        self.broadcast(|| Down::Start);
        if let (Some(source), HostState::Up(down)) = (self.input.take(), &self.hosts[0]) {
            self.input_taken = Some(input::feed(source, down.clone(), self.events.clone()));
        }
    }

    fn perform(&self, action: Action) {
        match action {
            Action::Order { to, order } => {
                let record = control::encode(&order);
                let hosts =
                    to.map_or(&self.hosts[..], |rank| &self.hosts[self.host_of[rank]..][..1]);
                agents(hosts).for_each(|down| down.send_with(Down::Order { to }, &record));
            }
            Action::Say(text) => self.output.say(&text),
            Action::End { signal } => self.broadcast(|| Down::End { signal }),
            Action::Linger => self.broadcast(|| Down::Linger),
        }
    }

    fn broadcast(&self, frame: impl Fn() -> Down) {
        agents(&self.hosts).for_each(|down| down.send(frame()));
    }

    /// Ctrl-Z stops the whole job, and `fg` or `bg` continues it.
    async fn suspend(&mut self) {
        let since = Instant::now();
        self.broadcast(|| Down::Pause(true));
        // Other tasks write the frames, and need a turn before this process stops.
        tokio::time::sleep(TICK).await;
        let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::STOP);
        self.suspended += since.elapsed();
        self.broadcast(|| Down::Pause(false));
    }

    /// Prints the verdict below the ranks' last words, and waits until all is written.
    async fn finish(self, mut queue: mpsc::UnboundedReceiver<Event>) -> u8 {
        let mut verdict = self.supervisor.verdict().cloned().expect("the job is over");
        // A rank that writes to the launcher's own pipe is the one to find it closed.
        let broken_pipe = std::io::Error::from(rustix::io::Errno::PIPE).to_string();
        let is_cause = verdict.message.as_ref().is_some_and(|text| text.contains(&broken_pipe));
        if is_cause && self.lends_stdout && output::stdout_is_closed() {
            verdict = Verdict::CLOSED_OUTPUT;
        }
        if let Some(message) = &verdict.message {
            self.output.say(message);
            self.recording.failed(message);
        }
        let (mut status, mut threads) = (verdict.status, self.output.threads);
        drop(self.output);
        let mut patience = if self.leave_at.is_some() { LAST_OUTPUT } else { Duration::MAX };
        while threads > 0
            && let Ok(Some(event)) = tokio::time::timeout(patience, queue.recv()).await
        {
            match event {
                Event::Flushed => threads -= 1,
                Event::OutputClosed if status == 0 => status = Verdict::CLOSED_OUTPUT.status,
                Event::Fault(message) if status == 0 => {
                    status = 1;
                    crate::complain(&message);
                }
                Event::Signal(signal @ (Signal::INT | Signal::TERM | Signal::HUP)) => {
                    (status, patience) = (128 + signal.as_raw() as u8, LAST_OUTPUT);
                }
                _ => {}
            }
        }
        status
    }
}

fn agents(hosts: &[HostState]) -> impl Iterator<Item = &Sender<Down>> {
    hosts.iter().filter_map(|host| if let HostState::Up(down) = host { Some(down) } else { None })
}
