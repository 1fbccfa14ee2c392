// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.30;

import {ITask} from "contracts/ITask.sol";
import "contracts/Types.sol";
import {Fixture} from "./support/Fixture.sol";
import {vm} from "./support/Vm.sol";

contract RoundsTest is Fixture {
    function test_each_phase_ends_as_soon_as_everyone_due_has_acted() public {
        begin(2);
        commit(1);
        assertAt(1, 1, Phase.Commit);
        commit(2);
        reveal(2);
        assertAt(1, 1, Phase.Reveal);
        reveal(1);
        assertAt(1, 1, Phase.Evaluate);
        evaluate();
        vm.assertEq(status().seats[1].weight, 7);
        aggregate();
        vm.assertEq(round().model, terms.firstModel);
        confirm();
        assertAt(2, 1, Phase.Commit);
        vm.assertEq(round().model, MODEL);
        play(1);
        assertEnded(Ending.Completed);
        refused(1, ITask.WrongPhase.selector).advance(ticket);
    }

    function test_a_trainer_acts_once_and_in_its_phase() public {
        begin(3);
        refused(STRANGER, ITask.NotMember.selector).commit(ticket, 0);
        commit(1);
        refused(1, ITask.NotDue.selector).commit(ticket, 0);
        refused(1, ITask.WrongPhase.selector).reveal(ticket, UPDATE, saltOf(1));
        refused(1, ITask.WrongPhase.selector).sendBack(ticket, 0);
        commit(2);
        timeOut();
        refused(3, ITask.NotDue.selector).reveal(ticket, UPDATE, saltOf(3));
        reveal(1);
        refused(1, ITask.NotDue.selector).reveal(ticket, UPDATE, saltOf(1));
    }

    function test_a_copied_commitment_cannot_be_opened() public {
        begin(2);
        commit(1);
        bytes32 copied = member(1).submission;
        by(2).commit(ticket, copied);
        refused(1, ITask.WrongOpening.selector).reveal(ticket, "another update", saltOf(1));
        refused(2, ITask.WrongOpening.selector).reveal(ticket, UPDATE, saltOf(1));
    }

    function test_only_the_judge_that_is_due_acts() public {
        terms.minReview = 10;
        begin(3);
        train();
        (uint32 evaluator, uint32 aggregator) = (round().evaluator, round().aggregator);
        (Score[] memory scores, uint32[] memory weights) = evaluation();
        refused(aggregator, ITask.NotDue.selector).evaluate(ticket, 0, scores, weights, false);
        weights = new uint32[](2);
        refused(evaluator, ITask.WrongCount.selector).evaluate(ticket, 0, scores, weights, false);
        refused(aggregator, ITask.NotDue.selector).sendBack(ticket, 0);
        evaluate();
        refused(evaluator, ITask.NotDue.selector).aggregate(ticket, MODEL);
        refused(evaluator, ITask.NotDue.selector).sendBack(ticket, 0);
        refused(aggregator, ITask.NoSuchSeat.selector).sendBack(ticket, 1 << 3);
        aggregate();
        refused(aggregator, ITask.NotDue.selector).confirm(ticket);
        refused(evaluator, ITask.WrongPhase.selector).sendBack(ticket, 0);
        confirm();
        refused(evaluator, ITask.NotDue.selector).confirm(ticket);
    }

    function test_a_signature_does_not_land_on_another_evaluation_after_a_reorganisation() public {
        begin(3);
        train();
        uint256 fork = vm.snapshotState();
        evaluate();
        Ticket memory checked = ticketFor(round());
        vm.revertToState(fork);
        worth[1] = 1e9;
        evaluate();
        refused(round().aggregator, ITask.StaleTicket.selector).aggregate(checked, MODEL);
    }

    function test_nobody_advances_before_the_deadline() public {
        begin(2);
        vm.warp(round().deadline - 1);
        refused(1, ITask.TooEarly.selector).advance(ticket);
    }

    function test_trainers_that_do_not_commit_or_reveal_are_fined_and_skipped() public {
        terms.quorum = 2;
        begin(4);
        silent[1] = true;
        commitAll();
        silent[3] = true;
        revealAll();
        assertAt(1, 1, Phase.Evaluate);
        vm.assertTrue(due().length == 2 && due()[0] == 2 && due()[1] == 4);
        for (uint32 id = 1; id <= 4; ++id) {
            assertMember(id, Standing.Active, silent[id] ? 9900 : 10_000);
        }
    }

    function test_a_round_without_quorum_is_passed_over_and_not_paid() public {
        terms.quorum = 3;
        begin(3);
        (silent[3], worth[1]) = (true, 1);
        train();
        assertAt(2, 1, Phase.Commit);
        silent[3] = false;
        play(1);
        vm.assertEq(reward(1), 500);
    }

    function test_a_round_without_quorum_stops_the_task_if_the_terms_say_so() public {
        terms.stopWithoutQuorum = true;
        begin(3);
        timeOut();
        assertEnded(Ending.NoQuorum);
    }

    function test_a_task_ends_when_too_few_trainers_remain_for_a_quorum() public {
        terms.quorum = 3;
        begin(3);
        by(bystander()).leave();
        play(1);
        assertEnded(Ending.TooFewMembers);
        drain(3);
    }

    function test_a_missing_judge_is_fined_and_replaced_and_the_other_stays() public {
        begin(5);
        train();
        Round memory first = round();
        timeOut();
        assertMember(first.evaluator, Standing.Active, 9900);
        uint32 evaluator = round().evaluator;
        vm.assertTrue(evaluator != first.evaluator && round().aggregator == first.aggregator);
        evaluate();
        timeOut();
        assertAt(1, 1, Phase.Aggregate);
        assertMember(first.aggregator, Standing.Active, 9900);
        vm.assertTrue(round().evaluator == evaluator && round().aggregator != first.aggregator);
    }

    function test_a_task_ends_when_one_of_two_judges_stays_away() public {
        begin(2);
        train();
        evaluate();
        for (uint256 i = 0; i < 3; ++i) timeOut();
        assertEnded(Ending.TooFewMembers);
        drain(2);
    }

    function test_a_judge_benched_as_a_trainer_is_replaced_before_it_is_waited_for() public {
        terms.rounds = 3;
        begin(4);
        timeOut();
        timeOut();
        Round memory third = round();
        silent[third.evaluator] = silent[third.aggregator] = true;
        train();
        assertAt(3, 1, Phase.Evaluate);
        vm.assertTrue(!silent[round().evaluator] && !silent[round().aggregator]);
    }

    function test_silence_in_review_is_fined_and_does_not_veto() public {
        begin(3);
        train();
        evaluate();
        aggregate();
        uint32 evaluator = round().evaluator;
        timeOut();
        vm.assertEq(status().finishedRounds, 1);
        assertMember(evaluator, Standing.Active, 9900);
    }

    function test_a_confirmation_shortens_the_review_only_to_its_minimum() public {
        terms.minReview = 30;
        begin(3);
        play(1);
        assertAt(1, 1, Phase.Review);
        vm.assertEq(round().deadline, vm.getBlockTimestamp() + 30);
        timeOut();
        assertAt(2, 1, Phase.Commit);
        assertNobodyLostStake();
    }

    function test_an_expired_task_pays_for_the_rounds_that_it_finished() public {
        begin(3);
        worth[1] = 1;
        play(1);
        train();
        worth[2] = 9;
        evaluate();
        vm.warp(round().expiry);
        refused(round().aggregator, ITask.TooLate.selector).aggregate(ticket, MODEL);
        expire();
        assertEnded(Ending.Expired);
        assertNobodyLostStake();
        vm.assertEq(task.scores(2, 0)[1].paid, 0);
        drain(3);
        vm.assertEq(balance(addressOf(1)), 10_500);
        vm.assertEq(balance(INITIATOR), 500);
    }

    function test_a_review_counts_only_if_it_ran_its_course_before_the_expiry() public {
        (terms.rounds, terms.minReview) = (1, 30);
        for (uint256 spare = 29; spare <= 30; ++spare) {
            begin(3);
            vm.warp(round().expiry - spare);
            play(1);
            vm.warp(round().deadline);
            by(STRANGER).advance(ticket);
            assertEnded(spare == 30 ? Ending.Completed : Ending.Expired);
        }
    }

    function test_a_seat_that_two_separate_pairs_contest_is_dropped() public {
        begin(4);
        train();
        _sendBack(0x3);
        vm.assertEq(round().dropped, 0);
        _sendBack(0x6);
        assertAt(1, 3, Phase.Evaluate);
        vm.assertEq(round().dropped, 0x2);
        judge();
        vm.assertEq(round().dropped | round().contested, 0);
    }

    function test_a_judge_that_sits_in_both_pairs_cannot_drop_its_rivals() public {
        for (uint16 members = 2; members <= 3; ++members) {
            begin(members);
            train();
            _sendBack(0x2);
            _sendBack(0x2);
            vm.assertEq(round().dropped, 0);
        }
    }

    function test_a_round_is_void_after_three_attempts() public {
        begin(3);
        worth[1] = 1;
        train();
        for (uint256 i = 0; i < 3; ++i) _sendBack(0);
        assertAt(2, 1, Phase.Commit);
        vm.assertEq(status().finishedRounds, 0);
        vm.assertEq(task.scores(1, 0)[0].paid, 0);
        vm.assertEq(round().model, terms.firstModel);
    }

    function _sendBack(uint64 contested) private {
        evaluate();
        by(round().aggregator).sendBack(ticket, contested);
    }
}
