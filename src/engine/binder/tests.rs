use super::{Binder, BinderScope};
use crate::engine::cluster_state::ClusterState;
use crate::engine::context::{Change, Ctx, Timer};
use crate::engine::effect::Effect;
use crate::engine::event::BindOutcome;
use crate::engine::fixture::{Fixture, TIMEOUT, pod, uid};
use crate::engine::gangs::Member;
use crate::engine::pre_bind::{Failure, PreBind, PreBindStep, Progress};
use crate::model::{HoldId, PreBindId, Uid, Wait};

#[derive(Default)]
struct Step {
    is_done: bool,
    has_proceeded: bool,
    refusal: Option<&'static str>,
}

impl PreBindStep for Step {
    fn reserve(
        &mut self,
        _: &mut Ctx,
        _: &mut ClusterState,
        _: PreBindId,
        _: (&Member, HoldId),
    ) -> bool {
        false
    }

    fn check(&self, ctx: &Ctx, _: &ClusterState, _: &PreBind, failure: &mut Failure) -> Progress {
        failure.refusal = failure.refusal.take().or(self.refusal.map(Into::into));
        match self.is_done {
            true => Progress::Done,
            false => Progress::Waiting(Wait::Attaching("device".into()), ctx.now + TIMEOUT),
        }
    }

    fn proceed(&mut self, _: &Ctx, _: &PreBind) {
        self.has_proceeded = true;
    }

    fn unreserve(&mut self, _: &Uid, _: bool) {}
}

struct Rig {
    it: Fixture,
    binder: Binder,
    steps: [Step; 2],
}

impl Rig {
    /// A gang of two that has been assumed, and is in PreBind if it has claims.
    fn new(has_claims: bool) -> Self {
        let (mut it, mut binder) = (Fixture::with_nodes(2), Binder::default());
        it.add_gang("g", 2);
        let placement = it.place("g", &["n0", "n1"]);
        binder.assume(&mut it.ctx, &mut it.gangs, &[placement]);
        (["g-0", "g-1"].iter()).for_each(|name| it.put_pod(pod(name), binder.hold_of(&uid(name))));
        let mut rig = Self {
            it,
            binder,
            steps: Default::default(),
        };
        if has_claims {
            rig.binder.outbox.clear();
            rig.with(|binder, scope| binder.begin_pre_bind(scope, vec![uid("g-0"), uid("g-1")]));
        }
        rig.it.ctx.take_changes();
        rig
    }

    fn with<T>(&mut self, work: impl FnOnce(&mut Binder, &mut BinderScope<'_>) -> T) -> T {
        let (
            Fixture {
                ctx,
                cluster,
                gangs,
                ..
            },
            [first, second],
        ) = (&mut self.it, &mut self.steps);
        let (evictor, nominator) = (&mut Default::default(), &Default::default());
        work(
            &mut self.binder,
            &mut BinderScope {
                ctx,
                cluster,
                gangs,
                evictor,
                nominator,
                steps: [first, second],
            },
        )
    }

    /// How many Bindings go out now.
    fn run(&mut self) -> usize {
        self.with(|binder, scope| binder.reconcile_pre_bind(scope, PreBindId(1)));
        while self.with(Binder::send_next) {}
        let effects = self.it.ctx.take_effects();
        effects
            .iter()
            .filter(|it| matches!(it, Effect::Bind(_)))
            .count()
    }
}

#[test]
fn steps_proceed_in_order_and_nobody_is_bound_until_all_are_done() {
    let mut rig = Rig::new(true);
    assert_eq!((rig.run(), rig.steps[1].has_proceeded), (0, false));
    rig.steps[0].is_done = true;
    assert_eq!((rig.run(), rig.steps[1].has_proceeded), (0, true));
    rig.steps[1].is_done = true;
    assert_eq!((rig.run(), rig.it.ctx.next_timer()), (2, None));
}

#[test]
fn a_step_that_fails_costs_every_member_its_hold() {
    let mut rig = Rig::new(true);
    rig.steps[1].refusal = Some("no");
    assert_eq!(rig.run(), 0);
    let lost = ["g-0", "g-1"].map(|name| Change::HoldLost(uid(name)));
    assert_eq!(rig.it.ctx.take_changes()[..2], lost);
    assert_eq!(
        rig.it.gang("g").wait,
        Some(Wait::BindingFailed("no".into()))
    );
}

#[test]
fn a_binding_that_may_have_landed_is_seen_through_even_if_its_node_goes() {
    let mut rig = Rig::new(false);
    assert_eq!(rig.run(), 2);
    rig.it.cluster.remove_node("n0");
    for _ in 0..10 {
        let outcome = BindOutcome::Unknown("timed out".into());
        rig.with(|binder, scope| binder.bind_done(scope, &uid("g-0"), outcome));
        rig.it.ctx.now = rig.it.ctx.next_timer().unwrap();
        assert_eq!(rig.it.ctx.pop_due_timer(), Some(Timer::Rebind(uid("g-0"))));
        rig.binder.resend(uid("g-0"));
        assert_eq!((rig.run(), rig.it.ctx.take_changes()), (1, Vec::new()));
    }
}
