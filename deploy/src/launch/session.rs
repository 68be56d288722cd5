//! The launcher's event loop, for one attempt of a job.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use rankwire_runtime::control;
use rustix::process::Signal;
use tokio::sync::mpsc;

use super::attempt::{Attempt, Lent};
use super::host::News;
use super::lost_host::{HOST_PAUSE, LostHost};
use super::restarts::Job;
use super::{Event, input, login_line, output};
use crate::frames::Sender;
use crate::job::{GRACE, Placed, Settings};
use crate::notes::Notes;
use crate::protocol::{Down, Stream, Up};
use crate::supervisor::{Action, Policy, Supervisor, Verdict, signal_name};

/// How often the supervisor is told the time.
const TICK: Duration = Duration::from_millis(100);
/// How long after the grace period an interrupted launcher waits for its hosts, before it leaves
/// them to clean up alone.
const LEAVE: Duration = Duration::from_millis(800);
/// How long the verdict waits for the ranks' final output, so that it is printed below that output.
const LAST_WORDS: Duration = Duration::from_millis(700);
/// A signal that comes this soon after the first counts as the same one, because `timeout` sends
/// each signal twice.
const ECHO: Duration = Duration::from_millis(200);

enum HostState {
    Connecting,
    /// Its name does not resolve yet.
    Late(String),
    Up(Sender<Down>),
    Refused(String),
    /// The host was lost, and the launcher is logging in again to send these frames. The text says
    /// why the last login failed.
    Returning(Vec<Down>, Option<String>),
    Closed,
}

/// How one attempt has ended. Any error has already been printed.
pub struct Outcome {
    pub status: u8,
    /// Whether the attempt failed in a way that a restart might cure.
    pub may_restart: bool,
    /// Of the hosts that were lost or could not be reached, the one that may notice last.
    pub lost_host: Option<LostHost>,
    /// Whether the launcher has been told to end.
    pub is_hurried: bool,
}

pub struct Session<'a, 'b> {
    job: &'b mut Job<'a>,
    settings: &'a Settings,
    attempt: Attempt,
    supervisor: Supervisor,
    hosts: Vec<HostState>,
    /// Each rank's index into `hosts`.
    host_of: Vec<usize>,
    /// For each rank, whether all of its standard output has come.
    output_ended: Vec<bool>,
    input_taken: Option<std::sync::mpsc::Sender<usize>>,
    started: bool,
    lacks_host: bool,
    /// For each host, how long its agent may take to notice its latest loss.
    unnoticed: Vec<Duration>,
    /// Whether the job ends for a reason that a restart would not change.
    is_final: bool,
    /// When a signal or the time limit first told the launcher to end.
    hurried_at: Option<Instant>,
    interrupted_at: Option<Instant>,
    /// When the hosts were told to end their ranks, and how long those then have.
    ending: Option<(Instant, Duration)>,
    /// The verdict that has been printed.
    told: Option<Verdict>,
}

impl<'a, 'b> Session<'a, 'b> {
    pub fn new(job: &'b mut Job<'a>, attempt: Attempt) -> Self {
        let settings = job.template.settings;
        let host_of = settings.host_of_each_rank();
        let named = |Placed { host, local, .. }: &Placed| {
            (host.name.clone(), (!local).then(|| login_line(&settings.ssh, host)))
        };
        let names = Vec::from_iter(settings.hosts.iter().map(named));
        let policy = Policy {
            keep_going: settings.keep_going,
            respawn: settings.respawn,
            join_timeout: settings.join_timeout,
            stall_timeout: settings.stall_timeout,
            wait_timeout: settings.wait_timeout,
            is_workload: job.is_workload,
            is_term_urgent: settings.grace > GRACE,
            has_terminal: std::io::stdin().is_terminal() || std::io::stderr().is_terminal(),
        };
        Self {
            job,
            settings,
            attempt,
            supervisor: Supervisor::new(
                host_of.iter().map(|&host| names[host].clone()).collect(),
                policy,
            ),
            hosts: settings.hosts.iter().map(|_| HostState::Connecting).collect(),
            host_of,
            output_ended: vec![false; settings.size],
            input_taken: None,
            started: false,
            lacks_host: false,
            unnoticed: vec![Duration::ZERO; settings.hosts.len()],
            is_final: false,
            hurried_at: None,
            interrupted_at: None,
            ending: None,
            told: None,
        }
    }

    /// Runs until the hosts are done.
    pub async fn run(mut self, queue: &mut mpsc::UnboundedReceiver<Event>) -> Outcome {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut batch = Vec::new();
        while !self.is_over() {
            tokio::select! {
                _ = queue.recv_many(&mut batch, 1024) => {}
                _ = ticks.tick() => {}
            }
            self.job.clock.turn();
            for event in batch.drain(..) {
                self.handle(event).await;
            }
            self.watch_time_limit();
            self.start_when_ready();
            for action in self.supervisor.advance(self.job.clock.now()) {
                self.perform(action);
            }
            // The hosts are not done while their output waits for a reader, or a rank uses its grace.
            if self.ending.is_some_and(|(since, _)| since.elapsed() >= LAST_WORDS) {
                self.tell_verdict();
            }
        }
        let status = self.tell_verdict();
        let has_run = self.started || self.job.restarts > 0;
        let is_hurried = self.hurried_at.is_some();
        let may_restart = status != 0 && has_run && !self.is_final && !is_hurried;
        let unnoticed = self.unnoticed.into_iter().max().unwrap_or_default();
        let lost_host = self.lacks_host.then_some(LostHost { unnoticed });
        Outcome { status, may_restart, lost_host, is_hurried }
    }

    fn is_over(&self) -> bool {
        let waits = self.hosts.iter().any(|host| matches!(host, HostState::Up(_)));
        let is_late = self.hurried_at.zip(self.ending).is_some_and(|(hurried, (since, grace))| {
            since.elapsed() >= grace + LEAVE && hurried.elapsed() >= LEAVE
        });
        self.supervisor.verdict().is_some() && (!waits || !self.started || is_late)
    }

    /// Ends the job for good.
    fn fail(&mut self, verdict: Verdict) {
        self.is_final = true;
        self.supervisor.fail(verdict);
    }

    async fn handle(&mut self, event: Event) {
        let now = self.job.clock.now();
        match event {
            Event::Host { restarts, host, news } if restarts == self.job.restarts => {
                self.hear(host, news)
            }
            Event::Report => self.supervisor.request_report(now),
            Event::Suspend => self.suspend().await,
            Event::Forward(signal) => self.forward(signal),
            Event::Interrupt(_) if self.interrupted_at.is_some_and(|at| at.elapsed() < ECHO) => {}
            Event::Interrupt(signal) => {
                self.supervisor.interrupt(now, signal);
                self.hurried_at.get_or_insert_with(Instant::now);
                if self.interrupted_at.replace(Instant::now()).is_some() {
                    self.perform(Action::End { signal: Signal::KILL.as_raw() });
                }
            }
            Event::Fault(message) => self.fail(Verdict::failure(1, message)),
            Event::Warning(text) => self.job.output.say(&text),
            Event::OutputClosed => self.fail(Verdict::CLOSED_OUTPUT),
            Event::Host { .. } | Event::Flushed => {}
        }
    }

    fn watch_time_limit(&mut self) {
        let limit = self.settings.timeout.filter(|&limit| self.job.clock.run_time() >= limit);
        if let Some(limit) = limit.filter(|_| self.hurried_at.is_none()) {
            self.hurried_at = Some(Instant::now());
            self.supervisor.time_out(self.job.clock.now(), limit);
        }
    }

    fn forward(&self, signal: Signal) {
        let signal = signal.as_raw();
        if !self.started {
            let name = signal_name(signal);
            return self
                .job
                .output
                .say(&format!("{name} is not passed on, since no rank has started yet"));
        }
        for (state, placed) in self.hosts.iter().zip(&self.settings.hosts) {
            if let HostState::Up(down) = state {
                let ranks = placed.ranks.iter().map(|&rank| (rank, self.supervisor.pid(rank)));
                down.send(Down::Signal { signal, ranks: ranks.collect() });
            }
        }
    }

    fn hear(&mut self, host: usize, news: News) {
        let name = &self.settings.hosts[host].host.name;
        if matches!(self.hosts[host], HostState::Returning(..)) {
            return self.hear_returning(host, news);
        }
        match news {
            News::Late(why) => {
                self.job.output.say(&format!(
                    "{name}: its name does not resolve; trying again until the join timeout"
                ));
                self.hosts[host] = HostState::Late(why);
            }
            News::Ready(down) => self.hosts[host] = HostState::Up(down),
            News::Clock(clock) => self.job.recording.clock(host, clock),
            News::Frame(head, body) => self.on_frame(host, head, body),
            News::Unnoticed(time) => self.unnoticed[host] = time,
            News::Closed(Ok(())) => self.hosts[host] = HostState::Closed,
            News::Closed(Err(why)) => self.lose(host, why),
        }
    }

    /// The supervisor ends the job if the host does not return within the join timeout.
    fn hear_returning(&mut self, host: usize, news: News) {
        let HostState::Returning(frames, refusal) = &mut self.hosts[host] else { return };
        match news {
            _ if self.supervisor.verdict().is_some() => {}
            News::Clock(clock) => self.job.recording.clock(host, clock),
            News::Ready(down) => {
                frames.drain(..).for_each(|frame| down.send(frame));
                self.hosts[host] = HostState::Up(down);
            }
            News::Closed(Err(why)) => {
                if refusal.replace(why.clone()).is_none_or(|last| last != why) {
                    let name = &self.settings.hosts[host].host.name;
                    self.job.output.say(&format!("{name}: {why}; trying again"));
                }
                self.log_in_again(host, HOST_PAUSE);
            }
            News::Late(_) | News::Frame(..) | News::Unnoticed(_) | News::Closed(Ok(())) => {}
        }
    }

    fn log_in_again(&mut self, host: usize, pause: Duration) {
        let Job { template, restarts, events, .. } = &*self.job;
        template.attend(&mut self.attempt, host, (*restarts, pause), Lent::default(), events);
    }

    /// Sends a frame to a rank's host. If the host has been lost, the frame is dropped unless
    /// `logs_in` asks for a new login.
    fn send_for(&mut self, rank: usize, frame: Down, logs_in: bool) {
        let host = self.host_of[rank];
        match &mut self.hosts[host] {
            HostState::Up(down) => down.send(frame),
            HostState::Returning(frames, _) => frames.push(frame),
            state if logs_in => {
                *state = HostState::Returning(vec![frame], None);
                self.log_in_again(host, Duration::ZERO);
            }
            _ => {}
        }
    }

    fn on_frame(&mut self, host: usize, head: Up, body: Vec<u8>) {
        let (now, name) = (self.job.clock.now(), &self.settings.hosts[host].host.name);
        let owns = |rank| self.host_of.get(rank) == Some(&host);
        match head {
            Up::Output { rank, stream } if owns(rank) => {
                if stream == Stream::Out {
                    self.output_ended[rank] = body.is_empty();
                }
                if let HostState::Up(down) = &self.hosts[host] {
                    self.job.output.write((rank, stream), body, down.clone());
                }
            }
            Up::Notice { rank } if owns(rank) => match control::decode(&body) {
                Ok(control::Notice::Spans(batch)) => self.job.recording.add(rank, batch),
                Ok(notice) => self.supervisor.notice(now, rank, notice),
                Err(cause) => {
                    let message = format!(
                        "rank {rank} sent the launcher a record that cannot be read: {cause}"
                    );
                    self.fail(Verdict::failure(1, message));
                }
            },
            Up::Exited { rank, exit } if owns(rank) => {
                self.job.recording.exited(rank, exit);
                self.supervisor.exited(now, rank, exit);
            }
            Up::Stack { rank, stack } if owns(rank) => self.supervisor.stack(rank, stack),
            Up::Taken { bytes } => {
                self.input_taken.iter().for_each(|taken| taken.send(bytes).unwrap_or_default());
            }
            Up::Fault { message, status } => {
                self.fail(Verdict::failure(status, format!("{name}: {message}")))
            }
            Up::Note(note) => self.job.output.say(&format!("{name}: {note}")),
            Up::TimedOut => self.on_given_up(host),
            _ => {}
        }
    }

    /// A host has not heard from the launcher for twice the peer timeout, and ends its ranks.
    fn on_given_up(&mut self, host: usize) {
        let placed = &self.settings.hosts[host];
        if !placed.ranks.iter().any(|&rank| self.supervisor.is_running(rank)) {
            return;
        }
        let Some(absence) = self.job.clock.recent_absence() else {
            return self.lose(host, "it heard nothing from the launcher for too long".into());
        };
        self.lacks_host = true;
        let message = format!(
            "the launcher was stopped for {:.0} s, so its hosts took it for lost and ended their ranks. \
             Suspend a job with Ctrl-Z or SIGTSTP, or raise --peer-timeout",
            absence.as_secs_f64()
        );
        self.supervisor.fail(Verdict::failure(1, message));
    }

    fn lose(&mut self, host: usize, why: String) {
        self.lacks_host = true;
        if !self.started {
            self.hosts[host] = HostState::Refused(why);
            return;
        }
        self.hosts[host] = HostState::Closed;
        let ranks = &self.settings.hosts[host].ranks;
        self.job.output.end(ranks);
        let unfinished =
            Vec::from_iter(ranks.iter().copied().filter(|&rank| !self.output_ended[rank]));
        let (now, lost) = (self.job.clock.now(), LostHost { unnoticed: self.unnoticed[host] });
        self.supervisor.host_lost(now, ranks, &unfinished, &why);
        self.supervisor.may_run_until(ranks, now + lost.wait(self.settings.grace, Duration::ZERO));
    }

    fn start_when_ready(&mut self) {
        let any = |is: fn(&HostState) -> bool| self.hosts.iter().any(is);
        if self.started
            || self.supervisor.verdict().is_some()
            || any(|it| matches!(it, HostState::Connecting))
        {
            return;
        }
        // There is no point in waiting for a name to resolve when another host has already failed.
        if any(|host| matches!(host, HostState::Refused(_))) {
            let mut faults = Notes::default();
            for (state, placed) in self.hosts.iter().zip(&self.settings.hosts) {
                if let HostState::Refused(why) | HostState::Late(why) = state {
                    faults.add(&placed.host.name, Some(why.clone()));
                }
            }
            let message = faults.lines().collect::<Vec<_>>().join("\nrankwire: ");
            return self.supervisor.fail(Verdict::failure(1, message));
        } else if any(|host| matches!(host, HostState::Late(_))) {
            return;
        }
        if let (Some(source), HostState::Up(down)) = (self.attempt.input.take(), &self.hosts[0]) {
            match input::feed(source, down.clone(), self.job.events.clone()) {
                Ok(taken) => self.input_taken = Some(taken),
                Err(error) => {
                    return self
                        .fail(Verdict::failure(1, format!("cannot start a thread: {error}")));
                }
            }
        }
        self.started = true;
        self.broadcast(|| Down::Start);
    }

    fn perform(&mut self, action: Action) {
        let host_of = |rank: usize| &self.hosts[self.host_of[rank]..][..1];
        match action {
            Action::Order { to, order } => {
                if let control::Order::Roster { .. } = order {
                    self.job.recording.formed();
                }
                let record = control::encode(&order);
                let hosts = to.map_or(&self.hosts[..], host_of);
                agents(hosts).for_each(|down| down.send_with(Down::Order { to }, &record));
            }
            Action::TakeStack { rank, pid } => {
                agents(host_of(rank)).for_each(|down| down.send(Down::Stack { rank, pid }));
            }
            Action::Kill { rank } => {
                self.send_for(rank, Down::Kill { rank, pid: self.supervisor.pid(rank) }, false);
            }
            Action::Respawn { rank, count } => {
                let restarts = self.job.restarts.saturating_add(count);
                self.send_for(rank, Down::Respawn { rank, restarts }, true);
            }
            Action::Say(text) => self.job.output.say(&text),
            Action::End { signal } => {
                self.broadcast(|| Down::End { signal });
                match signal == Signal::KILL.as_raw() {
                    true => self.ending = Some((Instant::now(), Duration::ZERO)),
                    false => _ = self.ending.get_or_insert((Instant::now(), self.settings.grace)),
                }
            }
            Action::Linger => self.broadcast(|| Down::Linger),
        }
    }

    fn broadcast(&self, frame: impl Fn() -> Down) {
        agents(&self.hosts).for_each(|down| down.send(frame()));
    }

    /// Ctrl-Z stops the whole job, and `fg` or `bg` continues it.
    async fn suspend(&mut self) {
        self.broadcast(|| Down::Pause(true));
        // Other tasks write the frames, and need a turn before this process stops.
        tokio::time::sleep(TICK).await;
        let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::STOP);
        self.job.clock.resume();
        self.broadcast(|| Down::Pause(false));
    }

    /// Prints the verdict unless that has been done, and gives its status.
    fn tell_verdict(&mut self) -> u8 {
        let told = self.told.get_or_insert_with(|| {
            let verdict = self.supervisor.verdict().cloned().expect("the job has ended");
            let Some(message) = &verdict.message else { return verdict };
            // A rank that writes directly to the launcher's standard output is the first to find it
            // closed.
            let broken_pipe = std::io::Error::from(rustix::io::Errno::PIPE).to_string();
            if message.contains(&broken_pipe)
                && self.job.template.lends_stdout
                && output::stdout_is_closed()
            {
                return Verdict::CLOSED_OUTPUT;
            }
            self.job.output.say(message);
            self.job.recording.failed(message);
            verdict
        });
        told.status
    }
}

fn agents(hosts: &[HostState]) -> impl Iterator<Item = &Sender<Down>> {
    hosts.iter().filter_map(|host| if let HostState::Up(down) = host { Some(down) } else { None })
}
