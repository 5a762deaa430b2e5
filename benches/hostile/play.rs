//! Drives the engine through one round, as the live driver would.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use muster::unstable::engine::{Engine, Event, Kind, Object, ObjectId, PlanningResult, Settings};
use muster::unstable::model::{CPU, Name, ObjectKey, Time};
use muster::unstable::simulate::{Decision, DryRun};

use crate::objects::{pod, shape};

/// As in the live driver.
const EVENTS_AT_A_TIME: usize = 1024;
const PLANNING_SLICE: Duration = Duration::from_millis(10);

/// A bystander's pods are up to so many microseconds apart, and come for at least so long.
const LONGEST_GAP: u64 = 4_000;
const SHORTEST_ROUND: Duration = Duration::from_millis(100);
const LONGEST_ROUND: Duration = Duration::from_secs(600);
/// The priority of every other one. The rest queue behind the hostile pods, which are older.
const URGENT: i32 = 1000;
/// How often the engine is woken when nothing happens.
const TICK: Duration = Duration::from_micros(200);

pub struct Scene {
    pub cluster: Vec<Object>,
    pub hostile: Vec<Object>,
    /// The reason with which the hostile pods must wait. `None` if they must be bound.
    pub reason: Option<&'static str>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} was bound, and should have waited")]
    Bound(ObjectKey),
    #[error("{0} pods got no answer; the last reason was {1:?}")]
    Unanswered(usize, Option<Name>),
}

#[derive(Default)]
pub struct Measures {
    /// Until the last hostile pod has its answer.
    pub answer: Duration,
    /// Until then, in cycles and in the background.
    pub steps: u64,
    pub longest_stall: Duration,
    /// From each bystander's arrival to its binding: the urgent ones, and those of priority 0.
    pub waits: [Vec<Duration>; 2],
}

struct Driver {
    engine: Engine,
    dry_run: DryRun,
    began: Instant,
    inbox: VecDeque<Event>,
    results: (Sender<PlanningResult>, Receiver<PlanningResult>),
    background_steps: u64,
}

impl Driver {
    fn of(cluster: &[Object]) -> Self {
        let settings = Settings {
            scheduler_names: vec!["muster".into()],
            booking_duration: LONGEST_ROUND,
            device_binding_timeout: LONGEST_ROUND,
            stage_timeout: LONGEST_ROUND,
            ..Settings::default()
        };
        let mut driver = Self {
            engine: Engine::new(settings, Time::default()),
            dry_run: DryRun::default(),
            began: Instant::now(),
            inbox: (cluster.iter().cloned().map(Event::Applied))
                .chain(Kind::ALL.map(Event::Listed))
                .collect(),
            results: mpsc::channel(),
            background_steps: 0,
        };
        while driver.step().is_some() || driver.engine.plans_in_background() > 0 {}
        driver
    }

    /// One stretch of work. `None` if there was none.
    fn step(&mut self) -> Option<Vec<Decision>> {
        let (engine, now) = (&mut self.engine, Time::default() + self.began.elapsed());
        engine.advance(now);
        let mut is_busy = !self.inbox.is_empty();
        for event in self.inbox.drain(..self.inbox.len().min(EVENTS_AT_A_TIME)) {
            self.dry_run.tell(engine, event);
        }
        for result in self.results.1.try_iter() {
            self.background_steps += result.steps();
            engine.planning_done(result);
        }
        let began = Instant::now();
        while let Some(attempt) = engine.attempt_next() {
            is_busy = true;
            if attempt.is_pause || began.elapsed() > PLANNING_SLICE {
                break;
            }
        }
        for job in engine.take_planning_jobs() {
            let results = self.results.0.clone();
            std::thread::spawn(move || drop(results.send(job.run())));
        }
        (self.dry_run.answer(engine, now)).or(is_busy.then(Vec::new))
    }

    fn steps(&self) -> u64 {
        self.engine.steps_taken() + self.background_steps
    }
}

pub fn play(scene: &Scene, seed: u64) -> Result<Measures, Error> {
    let mut driver = Driver::of(&scene.cluster);
    let pods = scene.hostile.iter().filter_map(|object| match object {
        Object::Pod(observed) => Some(observed.pod.key.clone()),
        _ => None,
    });
    let (mut unanswered, mut last_reason) = (HashSet::<_>::from_iter(pods), None);
    (driver.inbox).extend(scene.hostile.iter().cloned().map(Event::Applied));

    let (mut measures, mut waiting) = (Measures::default(), HashMap::new());
    let (began, steps_before) = (Instant::now(), driver.steps());
    let (mut dice, mut next, mut serial, mut is_answered) = (seed, began, 0, false);
    while !is_answered || !waiting.is_empty() || began.elapsed() < SHORTEST_ROUND {
        if began.elapsed() > LONGEST_ROUND {
            return Err(Error::Unanswered(
                unanswered.len() + waiting.len(),
                last_reason,
            ));
        }
        // They arrive by the clock, so that a stall is counted for all whom it holds up.
        while next <= Instant::now()
            && (!is_answered || next < began + measures.answer.max(SHORTEST_ROUND))
        {
            serial += 1;
            let class = serial as usize % 2;
            let key = ObjectKey::new("bystander", format!("pod-{serial}"));
            let new = pod(key.clone(), shape(&[(CPU, 100)]), |pod| {
                (pod.created, pod.priority) = (Time(serial), [URGENT, 0][class])
            });
            driver.inbox.push_back(Event::Applied(new));
            waiting.insert(key, (class, next));
            dice = dice
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            next += Duration::from_micros((dice >> 33) % LONGEST_GAP);
        }
        let stretch = Instant::now();
        let decisions = driver.step();
        measures.longest_stall = measures.longest_stall.max(stretch.elapsed());
        if decisions.is_none() {
            std::thread::sleep(TICK);
        }
        for decision in decisions.into_iter().flatten() {
            match decision {
                Decision::Bind { pod, uid, .. }
                    if let Some((class, arrived)) = waiting.remove(&pod) =>
                {
                    measures.waits[class].push(arrived.elapsed());
                    driver.inbox.push_back(Event::Deleted(ObjectId::Pod(uid)));
                }
                Decision::Bind { pod, .. } if scene.reason.is_some() => {
                    return Err(Error::Bound(pod));
                }
                Decision::Bind { pod, .. } => _ = unanswered.remove(&pod),
                Decision::Wait(pod, why) if scene.reason == Some(&why.reason) => {
                    _ = unanswered.remove(&pod)
                }
                Decision::Wait(_, why) => last_reason = Some(why.reason),
                _ => {}
            }
        }
        if unanswered.is_empty() && !std::mem::replace(&mut is_answered, true) {
            (measures.answer, measures.steps) = (began.elapsed(), driver.steps() - steps_before);
        }
    }
    // A plan that is still under way must not slow the next round.
    let deletions = scene.hostile.iter().map(|it| Event::Deleted(it.id()));
    driver.inbox.extend(deletions);
    while driver.step().is_some() {}
    Ok(measures)
}
