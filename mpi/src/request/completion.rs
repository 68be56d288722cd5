//! Waiting for requests and testing them: one, all, any or some.

use std::future::poll_fn;
use std::task::{Context, Poll};

use super::{Outcome, Progress, Request, SENT, State, Status, find, idle};
use crate::constants::{ERR_IN_STATUS, REQUEST_NULL, SUCCESS, UNDEFINED};
use crate::slots::Occupied;
use crate::{Error, Handle, List, Result, environment};

type Handles = [Handle<Request>];

#[inline(always)]
fn poll(handle: Handle<Request>, cx: &mut Context<'_>) -> Result<Progress> {
    match handle.number() {
        REQUEST_NULL => Ok(Progress::Inactive),
        SENT => Ok(Progress::Complete),
        _ => Ok(find(handle)?.poll(cx)),
    }
}

/// Takes the outcome of a request, which the caller waits for if it is pending. That frees the request, or makes a persistent one inactive.
#[inline(always)]
fn collect(handle: &mut Handle<Request>, cx: &mut Context<'_>) -> Poll<Outcome> {
    match handle.number() {
        REQUEST_NULL => Poll::Ready(Status::INACTIVE.into()),
        SENT => {
            *handle = Handle::new(REQUEST_NULL);
            Poll::Ready(Status::EMPTY.into())
        }
        _ => match find(*handle) {
            Ok(mut request) => {
                if let Request { comm: Some(comm), state: State::Receiving(receive), .. } =
                    &mut *request
                    && let Some(Outcome { status, error }) =
                        receive.try_complete(comm, Some(receive.caller))
                {
                    let error = error.map(|error| error.on(Some(comm)));
                    retire(handle, request);
                    return Poll::Ready(Outcome { status, error });
                }
                poll_and_take(handle, request, cx)
            }
            Err(error) => Poll::Ready(Err(error).into()),
        },
    }
}

#[inline(never)]
fn poll_and_take(
    handle: &mut Handle<Request>,
    mut request: Occupied<Request>,
    cx: &mut Context<'_>,
) -> Poll<Outcome> {
    if request.poll(cx) != Progress::Pending {
        return Poll::Ready(take(handle, request));
    }
    if let State::Receiving(receive) = &mut request.state {
        receive.before_wait();
    }
    Poll::Pending
}

#[inline(always)]
fn retire(handle: &mut Handle<Request>, mut request: Occupied<Request>) {
    if request.plan.is_some() {
        request.state = State::Inactive;
    } else {
        request.clear();
        *handle = Handle::new(REQUEST_NULL);
    }
}

#[inline(always)]
fn take(handle: &mut Handle<Request>, mut request: Occupied<Request>) -> Outcome {
    let Request { comm, state, .. } = &mut *request;
    let (mut outcome, mut generalized) = (Outcome::from(Status::INACTIVE), None);
    match state {
        State::Complete(ended) | State::Hopeless(ended) => {
            outcome = Outcome {
                status: ended.status,
                error: ended.error.take().map(|error| error.on(comm.as_ref())),
            };
        }
        State::Generalized(own) => generalized = Some(own.clone()),
        _ => {}
    }
    retire(handle, request);
    match generalized {
        Some(generalized) => generalized.finish(),
        None => outcome,
    }
}

#[inline(always)]
fn collect_ended(handle: &mut Handle<Request>) -> Outcome {
    let Poll::Ready(outcome) = collect(handle, &mut idle()) else { unreachable!("it has ended") };
    outcome
}

/// Runs `step` until it is ready. Its first run only asks, since that is often enough.
#[inline(always)]
fn block<T>(mut step: impl FnMut(&mut Context<'_>) -> Poll<T>) -> Result<T> {
    match step(&mut idle()) {
        Poll::Ready(done) => Ok(done),
        Poll::Pending => Ok(environment::runtime()?.block_on(poll_fn(step))),
    }
}

/// Runs `step`, and if that finds nothing, polls the links and runs it again.
#[inline(always)]
fn attempt<T>(mut step: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    if let found @ Some(_) = step()? {
        return Ok(found);
    }
    let runtime = environment::runtime()?;
    runtime.look();
    let found = step()?;
    if found.is_none() {
        runtime.give_way();
    }
    Ok(found)
}

#[inline(always)]
fn has_ended(handle: Handle<Request>) -> Result<bool> {
    Ok(matches!(poll(handle, &mut idle())?, Progress::Inactive | Progress::Complete))
}

/// Gathers the outcomes of several requests. Their statuses tell errors only if there is one.
struct Outcomes<'a> {
    statuses: &'a mut List<Status>,
    first_error: Option<Error>,
}

impl<'a> Outcomes<'a> {
    #[inline(always)]
    fn new(statuses: &'a mut List<Status>, count: usize) -> Self {
        statuses.reserve(count);
        Self { statuses, first_error: None }
    }

    #[inline(always)]
    fn push(&mut self, Outcome { status, error }: Outcome) {
        self.statuses
            .push(Status { error: error.as_ref().map(Error::code).or(status.error), ..status });
        self.first_error = self.first_error.take().or(error);
    }

    #[inline(always)]
    fn finish(self) -> Result<()> {
        let Some(error) = self.first_error else { return Ok(()) };
        self.statuses.iter_mut().for_each(|status| _ = status.error.get_or_insert(SUCCESS));
        Err(error.with_code(ERR_IN_STATUS))
    }
}

pub fn wait(handle: &mut Handle<Request>, status: &mut Option<Status>) -> Result<()> {
    block(|cx| collect(handle, cx))?.report(status)
}

pub fn test(
    handle: &mut Handle<Request>,
    flag: &mut Option<bool>,
    status: &mut Option<Status>,
) -> Result<()> {
    let ended = attempt(|| Ok(has_ended(*handle)?.then_some(())))?;
    *flag = Some(ended.is_some());
    ended.map_or(Ok(()), |()| collect_ended(handle).report(status))
}

pub fn request_get_status(handle: Handle<Request>, status: &mut Option<Status>) -> Result<bool> {
    if attempt(|| Ok(has_ended(handle)?.then_some(())))?.is_none() {
        return Ok(false);
    }
    let request =
        (![REQUEST_NULL, SENT].contains(&handle.number())).then(|| find(handle)).transpose()?;
    let outcome = match request.as_ref().map(|request| &request.state) {
        Some(State::Complete(outcome)) => outcome.status.into(),
        Some(State::Generalized(generalized)) => {
            let generalized = generalized.clone();
            drop(request);
            generalized.query()
        }
        _ => Outcome::from(Status::INACTIVE),
    };
    outcome.report(status).map(|()| true)
}

pub fn waitall(handles: &mut Handles, statuses: &mut List<Status>) -> Result<()> {
    let mut outcomes = Outcomes::new(statuses, handles.len());
    block(|cx| {
        for handle in &mut handles[outcomes.statuses.len()..] {
            outcomes.push(std::task::ready!(collect(handle, cx)));
        }
        Poll::Ready(())
    })?;
    outcomes.finish()
}

pub fn testall(
    handles: &mut Handles,
    flag: &mut Option<bool>,
    statuses: &mut List<Status>,
) -> Result<()> {
    let mut ended = 0;
    let all = attempt(|| {
        while ended < handles.len() && has_ended(handles[ended])? {
            ended += 1;
        }
        Ok((ended == handles.len()).then_some(()))
    })?;
    *flag = Some(all.is_some());
    all.map_or(Ok(()), |()| waitall(handles, statuses))
}

/// The places of up to `most` requests that have ended, or `None` if some are active and none has. It
/// is empty if none is active. A request that is hopeless counts only when there is no other to `wait` for.
fn scan(
    handles: &Handles,
    most: usize,
    waits: bool,
    cx: &mut Context<'_>,
) -> Result<Option<List<i32>>> {
    let (mut ended, mut hopeless, mut is_pending) = (List::new(), None, false);
    for (place, &handle) in (0..).zip(handles) {
        match poll(handle, cx)? {
            Progress::Inactive => {}
            Progress::Pending => is_pending = true,
            Progress::Hopeless => hopeless = Some(place),
            Progress::Complete => ended.push(place),
        }
        if ended.len() == most {
            break;
        }
    }
    if ended.is_empty() && !is_pending && waits {
        ended.extend(hopeless);
    }
    Ok((!ended.is_empty() || !is_pending && hopeless.is_none()).then_some(ended))
}

fn wait_for_ended(handles: &Handles, most: usize) -> Result<List<i32>> {
    if let Some(ended) = scan(handles, most, true, &mut idle())? {
        return Ok(ended);
    }
    let step = |cx: &mut Context<'_>| {
        scan(handles, most, true, cx).transpose().map_or(Poll::Pending, Poll::Ready)
    };
    environment::runtime()?.block_on(async {
        let ended = poll_fn(step).await;
        // The others no longer count as awaited once they have been only asked.
        handles.iter().try_for_each(|&handle| poll(handle, &mut idle()).map(drop))?;
        ended
    })
}

fn collect_any(
    handles: &mut Handles,
    ended: &[i32],
    which: &mut Option<i32>,
    status: &mut Option<Status>,
) -> Result<()> {
    *which = Some(ended.first().copied().unwrap_or(UNDEFINED));
    let outcome = ended.first().map(|&place| collect_ended(&mut handles[place as usize]));
    outcome.unwrap_or(Status::INACTIVE.into()).report(status)
}

fn collect_some(
    handles: &mut Handles,
    ended: &[i32],
    count: &mut Option<i32>,
    statuses: &mut List<Status>,
) -> Result<()> {
    *count = Some(if ended.is_empty() { UNDEFINED } else { ended.len() as i32 });
    let mut outcomes = Outcomes::new(statuses, ended.len());
    ended.iter().for_each(|&place| outcomes.push(collect_ended(&mut handles[place as usize])));
    outcomes.finish()
}

pub fn waitany(
    handles: &mut Handles,
    which: &mut Option<i32>,
    status: &mut Option<Status>,
) -> Result<()> {
    collect_any(handles, &wait_for_ended(handles, 1)?, which, status)
}

pub fn testany(
    handles: &mut Handles,
    which: &mut Option<i32>,
    flag: &mut Option<bool>,
    status: &mut Option<Status>,
) -> Result<()> {
    let ended = attempt(|| scan(handles, 1, false, &mut idle()))?;
    (*which, *flag) = (Some(UNDEFINED), Some(ended.is_some()));
    ended.map_or(Ok(()), |ended| collect_any(handles, &ended, which, status))
}

pub fn waitsome(
    handles: &mut Handles,
    count: &mut Option<i32>,
    which: &mut List<i32>,
    statuses: &mut List<Status>,
) -> Result<()> {
    *which = wait_for_ended(handles, usize::MAX)?;
    collect_some(handles, which, count, statuses)
}

pub fn testsome(
    handles: &mut Handles,
    count: &mut Option<i32>,
    which: &mut List<i32>,
    statuses: &mut List<Status>,
) -> Result<()> {
    *count = Some(0);
    let Some(ended) = attempt(|| scan(handles, usize::MAX, false, &mut idle()))? else {
        return Ok(());
    };
    *which = ended;
    collect_some(handles, which, count, statuses)
}
