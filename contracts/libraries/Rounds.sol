// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.30;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {ITask} from "../ITask.sol";
import {
    Ending,
    Kind,
    MAX_SEATS,
    Member,
    Outcome,
    Phase,
    Round,
    Standing,
    State,
    Step,
    TRAINERS
} from "../Types.sol";
import {Elections} from "./Elections.sol";
import {Payouts} from "./Payouts.sol";
import {Phases} from "./Phases.sol";
import {Roster} from "./Roster.sol";
import {Scores} from "./Scores.sol";

/// @title What follows each phase, from the first round to the task's end
library Rounds {
    using Phases for Round;

    uint256 private constant MAX_ATTEMPTS = 3;

    /// @notice Opens whatever comes next: training, post-processing, the closing round, the end.
    function next(State storage s) public {
        if (s.round.kind == Kind.Closing) _nextBatch(s);
        else if (s.round.number < s.terms.rounds) _openTraining(s);
        else if (s.ledger.finishedRounds == 0) _stop(s, Ending.Completed);
        else if (s.terms.postProcessing && s.round.kind == Kind.Training) _openPostProcessing(s);
        else if (s.terms.closingRound) _openClosing(s);
        else _stop(s, Ending.Completed);
    }

    /// @notice Moves on without those who let the deadline pass.
    function timeOut(State storage s) public {
        Round storage round = s.round;
        Phase phase = round.phase;
        if (phase == Phase.Open) {
            end(s, Ending.NeverStarted);
        } else if (phase == Phase.Commit) {
            _fineThoseAt(s, Step.Seated);
            if (round.acted > 0) return openReveals(s);
            round.due = 0;
            closeReveals(s);
        } else if (phase == Phase.Reveal) {
            closeReveals(s);
        } else if (phase == Phase.Unseal) {
            Payouts.forfeitSealBond(s);
            openBatch(s);
        } else if (phase == Phase.Evaluate) {
            Roster.recordMiss(s, round.evaluator);
            _openEvaluation(s, true, false);
        } else if (phase == Phase.Aggregate) {
            Roster.recordMiss(s, round.aggregator);
            if (!Elections.seatJudges(s, false, true)) return end(s, Ending.TooFewMembers);
            round.enter(Phase.Aggregate, s.terms.judgeTime, 0);
        } else {
            // Review: silence does not veto.
            if (!round.confirmed) Roster.recordMiss(s, round.evaluator);
            finish(s);
        }
    }

    function openReveals(State storage s) internal {
        Round storage round = s.round;
        (round.due, round.acted) = (round.acted, 0);
        round.enter(Phase.Reveal, s.terms.revealTime, 0);
    }

    function closeReveals(State storage s) public {
        Round storage round = s.round;
        if (round.acted < round.due) _fineThoseAt(s, Step.Committed);
        round.seed = keccak256(abi.encode(round.seed, round.number));

        if (round.kind == Kind.Closing) {
            round.bind(keccak256(abi.encode(round.seed, round.reveals)));
            if (s.reporters.length == 0) _close(s, Outcome.NoQuorum);
            else if (s.terms.testSeal == 0) openBatch(s);
            else round.enter(Phase.Unseal, s.terms.judgeTime, 0);
            return;
        }
        bool allCame = round.acted == round.seatCount;
        round.bind(_keepSeatsWithUpdates(s, allCame));
        if (round.seatCount < s.terms.quorum) _close(s, Outcome.NoQuorum);
        // Only a fine can have benched a judge since its election.
        else if (allCame) round.enter(Phase.Evaluate, s.terms.judgeTime, 0);
        else _openEvaluation(s, false, false);
    }

    /// @notice Puts the next reporters of the closing round before new judges.
    function openBatch(State storage s) public {
        uint256 first = s.tracedCount;
        uint256 count = Math.min(MAX_SEATS, s.reporters.length - first);
        for (uint256 i = 0; i < count; ++i) {
            s.seats[i] = s.reporters[first + i];
        }
        s.round.seatCount = uint8(count);
        s.tracedCount = uint32(first + count);
        _openEvaluation(s, true, true);
    }

    /// @notice Has new judges evaluate the same reveals. A seat is dropped once two pairs with no
    /// judge in common have contested it, so that no judge can drop its rivals alone.
    function redo(State storage s, uint64 contested) public {
        Round storage round = s.round;
        if (round.attempt == MAX_ATTEMPTS) return _close(s, Outcome.Void);
        ++round.attempt;
        if (!_wasJudge(s, round.evaluator) && !_wasJudge(s, round.aggregator)) {
            round.dropped |= round.contested & contested;
        }
        round.contested |= contested;
        s.formerJudges = [round.evaluator, round.aggregator];
        _openEvaluation(s, true, true);
    }

    /// @notice Makes the round's result final.
    function finish(State storage s) public {
        Round storage round = s.round;
        if (round.kind != Kind.Closing) round.model = round.candidate;
        if (round.kind == Kind.Training) round.lastReport = round.report;
        Payouts.credit(s);
        _close(s, Outcome.Finished);
    }

    /// @notice Ends the task now. A round in progress does not count.
    function end(State storage s, Ending ending) public {
        if (s.round.phase != Phase.Open) _record(s, Outcome.Unfinished);
        _stop(s, ending);
    }

    function _openTraining(State storage s) private {
        Round storage round = s.round;
        _reset(round);
        if (!Elections.seatJudges(s, true, true)) return _abandon(s);
        uint32[] memory trainers = Elections.seatTrainers(s);
        if (trainers.length < s.terms.quorum) return _abandon(s);
        emit ITask.RoundStarted(round.number, Kind.Training, trainers);
        _openCommits(s, trainers.length);
    }

    /// @dev Only judges work, on the trained model.
    function _openPostProcessing(State storage s) private {
        _reset(s.round);
        s.round.kind = Kind.PostProcessing;
        emit ITask.RoundStarted(s.round.number, Kind.PostProcessing, new uint32[](0));
        _openEvaluation(s, true, true);
    }

    /// @dev Nobody is seated: any active trainer may report, and none is fined for silence.
    function _openClosing(State storage s) private {
        _reset(s.round);
        s.round.kind = Kind.Closing;
        emit ITask.RoundStarted(s.round.number, Kind.Closing, new uint32[](0));
        _openCommits(s, s.sizes[TRAINERS]);
    }

    function _nextBatch(State storage s) private {
        if (s.tracedCount == s.reporters.length) {
            s.ledger.closingFinished = true;
            return _stop(s, Ending.Completed);
        }
        _reset(s.round);
        emit ITask.RoundStarted(s.round.number, Kind.Closing, new uint32[](0));
        openBatch(s);
    }

    function _reset(Round storage round) private {
        ++round.number;
        (round.attempt, round.confirmed, round.last) = (1, false, false);
        (round.seatCount, round.contested, round.dropped) = (0, 0, 0);
    }

    function _openCommits(State storage s, uint256 due) private {
        Round storage round = s.round;
        (round.due, round.acted) = (uint16(due), 0);
        bytes32 decided = keccak256(abi.encode(round.seed, round.model));
        round.enter(Phase.Commit, s.terms.trainTime, decided);
    }

    /// @dev A judge that was benched since its election is replaced as well.
    function _openEvaluation(State storage s, bool newEvaluator, bool newAggregator) private {
        Round storage round = s.round;
        newEvaluator = newEvaluator || s.members[round.evaluator].standing != Standing.Active;
        newAggregator = newAggregator || s.members[round.aggregator].standing != Standing.Active;
        bool replace = newEvaluator || newAggregator;
        if (replace && !Elections.seatJudges(s, newEvaluator, newAggregator)) {
            return end(s, Ending.TooFewMembers);
        }
        (round.confirmed, round.last) = (false, false);
        round.enter(Phase.Evaluate, s.terms.judgeTime, bytes32(uint256(round.dropped)));
    }

    function _wasJudge(State storage s, uint32 id) private view returns (bool) {
        return id == s.formerJudges[0] || id == s.formerJudges[1];
    }

    function _fineThoseAt(State storage s, Step step) private {
        for (uint256 i = 0; i < s.round.seatCount; ++i) {
            if (s.members[s.seats[i]].step == step) Roster.recordMiss(s, s.seats[i]);
        }
    }

    /// @return inputs A hash of the seed and the updates, which is what the judges will go by.
    function _keepSeatsWithUpdates(State storage s, bool allCame) private returns (bytes32 inputs) {
        inputs = s.round.seed;
        uint256 seats = s.round.seatCount;
        uint256 kept = 0;
        for (uint256 i = 0; i < seats; ++i) {
            uint32 id = s.seats[i];
            Member storage member = s.members[id];
            bytes32 cid = allCame || member.step == Step.Revealed ? member.submission : bytes32(0);
            if (cid == 0) continue;
            if (kept != i) s.seats[kept] = id;
            ++kept;
            inputs = keccak256(abi.encode(inputs, id, cid));
        }
        s.round.seatCount = uint8(kept);
    }

    function _close(State storage s, Outcome outcome) private {
        _record(s, outcome);
        if (outcome == Outcome.Finished && s.round.last) _stopTraining(s);
        bool stops = outcome == Outcome.NoQuorum && s.terms.stopWithoutQuorum;
        if (s.round.kind == Kind.Closing && outcome != Outcome.Finished) _stop(s, Ending.Completed);
        else if (stops) _stop(s, Ending.NoQuorum);
        else next(s);
    }

    /// @dev The numbers of the rounds not run stay unused, so that a number always tells its kind.
    function _stopTraining(State storage s) private {
        s.ledger.stoppedIn = uint16(s.round.number);
        emit ITask.TrainingStopped(s.round.number);
        s.round.number = s.terms.rounds;
    }

    function _record(State storage s, Outcome outcome) private {
        Round storage round = s.round;
        bool finished = outcome == Outcome.Finished;
        if (!finished) Scores.erase(s);
        bytes32 report = finished ? round.report : bytes32(0);
        emit ITask.RoundClosed(round.number, outcome, round.model, report);
        Roster.relieve(s, round.evaluator);
        Roster.relieve(s, round.aggregator);
        (round.evaluator, round.aggregator) = (0, 0);
    }

    /// @dev For a round that cannot be opened.
    function _abandon(State storage s) private {
        _record(s, Outcome.Unfinished);
        _stop(s, Ending.TooFewMembers);
    }

    function _stop(State storage s, Ending ending) private {
        s.ending = ending;
        s.round.enter(Phase.Ended, 0, 0);
        emit ITask.Ended(ending);
    }
}
