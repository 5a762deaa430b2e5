//! Muster under Kueue. Each scenario runs against a stand-in, and, as an ignored test, against Kueue
//! itself, which shows that the stand-in is faithful. Start with [`rig::Rig`].

mod jobs;
mod manifests;
mod pod_groups;
mod process;
mod rig;
mod simulated;

macro_rules! against_both {
    ($($module:ident::$scenario:ident,)*) => {
        mod stand_in {
            $(#[test]
            fn $scenario() {
                super::$module::$scenario(super::rig::Rig::new(super::simulated::start));
            })*
        }

        mod real {
            $(#[test]
            #[ignore = "needs MUSTER_KUEUE"]
            fn $scenario() {
                let checkout = super::process::checkout();
                let start = |market: &mut _| super::process::start(market, &checkout);
                super::$module::$scenario(super::rig::Rig::new(start));
            })*
        }
    };
}

against_both! {
    jobs::a_job_is_admitted_once_all_its_nodes_are_usable,
    jobs::a_stockout_is_retried_until_there_is_stock,
    jobs::a_job_that_uses_up_its_retries_is_deactivated,
    jobs::a_booking_that_expires_before_admission_is_made_again_on_the_same_nodes,
    jobs::pods_that_come_after_their_booking_has_expired_buy_for_themselves,
    jobs::lost_room_is_replaced_or_else_the_job_is_retried,
    jobs::a_preemptor_gets_its_victims_nodes_and_the_victim_resumes,
    jobs::a_victim_that_is_requeued_at_once_gets_a_booking_of_its_own,
    pod_groups::a_pod_group_starts_whole_and_a_replacement_buys_its_node,
    pod_groups::a_preempted_pod_group_starts_whole_again,
    pod_groups::pods_that_select_their_own_group_are_booked_as_they_will_be_placed,
}
