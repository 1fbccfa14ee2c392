// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.30;

import {ITask} from "../ITask.sol";
import {Kind, Member, Phase, Round, Score, Standing, State, Step} from "../Types.sol";
import {Phases} from "./Phases.sol";
import {Rounds} from "./Rounds.sol";
import {Scores} from "./Scores.sol";

/// @title What trainers and judges put on chain
/// @dev `Task` has checked the ticket and the phase. A duty done late still counts until someone
/// advances the task.
library Duties {
    using Phases for Round;

    function commit(State storage s, uint32 id, bytes32 commitment) internal {
        Round storage round = s.round;
        Member storage member = s.members[id];
        uint32 number = round.number;
        bool due = round.kind == Kind.Training
            ? member.stepRound == number && member.step == Step.Seated
            : member.stepRound != number && member.trains && member.standing == Standing.Active;
        if (!due) revert ITask.NotDue();

        (member.step, member.stepRound) = (Step.Committed, number);
        member.submission = commitment;
        emit ITask.Committed(number, id, commitment);
        if (++round.acted >= round.due) Rounds.openReveals(s);
    }

    function reveal(State storage s, uint32 id, bytes32 cid, bytes32 salt) internal {
        Round storage round = s.round;
        Member storage member = s.members[id];
        uint32 number = round.number;
        if (member.stepRound != number || member.step != Step.Committed) revert ITask.NotDue();
        bytes32 opened = keccak256(abi.encode(address(this), number, msg.sender, cid, salt));
        if (opened != member.submission) revert ITask.WrongOpening();

        (member.step, member.missStreak) = (Step.Revealed, 0);
        member.submission = cid;
        round.seed ^= salt; // the same in any order, so timing a reveal changes nothing
        if (round.kind == Kind.Closing && cid != 0) {
            s.reporters.push(id);
            round.reveals = keccak256(abi.encode(round.reveals, id, cid));
        }
        emit ITask.Revealed(number, id, cid, salt);
        if (++round.acted == round.due) Rounds.closeReveals(s);
    }

    function unseal(State storage s, bytes32 testSet, bytes32 salt) internal {
        if (keccak256(abi.encode(testSet, salt)) != s.terms.testSeal) revert ITask.WrongOpening();

        s.testSet = testSet;
        s.round.bind(testSet);
        emit ITask.Unsealed(testSet, salt);
        Rounds.openBatch(s);
    }

    function evaluate(
        State storage s,
        uint32 id,
        bytes32 report,
        Score[] calldata scores,
        uint32[] calldata weights,
        bool last
    ) internal {
        Round storage round = s.round;
        uint256 seats = round.seatCount;
        if (id != round.evaluator) revert ITask.NotDue();
        if (scores.length != seats || weights.length != seats) revert ITask.WrongCount(seats);
        if (last && !(s.terms.earlyStop && round.kind == Kind.Training)) revert ITask.CannotStop();

        Scores.write(s, scores);
        for (uint256 i = 0; i < seats; ++i) {
            s.weights[i] = weights[i];
        }
        (round.report, round.last) = (report, last);
        s.members[id].missStreak = 0;
        emit ITask.Evaluated(round.number, round.attempt, id, report, scores, weights, last);
        // The call's data holds all that was decided, and is cheaper to hash than to encode anew.
        round.enter(Phase.Aggregate, s.terms.judgeTime, keccak256(msg.data));
    }

    function aggregate(State storage s, uint32 id, bytes32 model) internal {
        Round storage round = s.round;
        if (id != round.aggregator) revert ITask.NotDue();

        round.candidate = model;
        s.members[id].missStreak = 0;
        emit ITask.Aggregated(round.number, round.attempt, id, model);
        round.enter(Phase.Review, s.terms.judgeTime, model);
    }

    function confirm(State storage s, uint32 id) internal {
        Round storage round = s.round;
        if (id != round.evaluator || round.confirmed) revert ITask.NotDue();

        round.confirmed = true;
        round.deadline = round.deadline - s.terms.judgeTime + s.terms.minReview;
        emit ITask.Confirmed(round.number, round.attempt, id);
        if (block.timestamp >= round.deadline) Rounds.finish(s);
    }

    function sendBack(State storage s, uint32 id, uint64 contested) internal {
        Round storage round = s.round;
        uint32 due = round.phase == Phase.Aggregate ? round.aggregator : round.evaluator;
        if (id != due) revert ITask.NotDue();
        if (contested >> round.seatCount != 0) revert ITask.NoSuchSeat(round.seatCount);

        emit ITask.SentBack(round.number, round.attempt, id, contested);
        Rounds.redo(s, contested);
    }
}
