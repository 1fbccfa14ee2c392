// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.30;

import {Task} from "contracts/Task.sol";
import "contracts/Types.sol";
import {Account} from "contracts/libraries/Views.sol";
import {Parties} from "./Parties.sol";
import {vm} from "./Vm.sol";

/// @dev How members behave. An honest one is right and on time. An absent one is right when it
/// comes. A hostile one lies, and makes any call with any arguments.
///
/// A report or a model is one of three CIDs, which stand for what a checker would find.
abstract contract Players is Parties {
    enum Nature {
        Honest,
        Absent,
        Hostile
    }

    bytes32 internal constant RIGHT = "right";
    bytes32 internal constant WRONG = "wrong";
    bytes32 internal constant HIDDEN = "hidden";
    bytes4 private constant PANIC = bytes4(keccak256("Panic(uint256)"));

    mapping(uint32 id => Nature) internal natures;
    /// @dev Whether hostile members were a majority in any of this task's disputes.
    bool internal captured;
    uint256 internal entropy;

    /// @dev Does what the phase asks of this member. A call that is due and reverts fails the test.
    /// @return Whether there was anything to do.
    function doDuty(uint32 id, Round memory round) internal returns (bool) {
        Phase phase = round.phase;
        if (phase == Phase.Evaluate) return id == round.evaluator && _evaluate(id, round);
        Member memory member = task.account(addressOf(id)).member;
        if (phase == Phase.Commit) return _commit(id, member, round);
        if (phase == Phase.Reveal) return _reveal(id, member, round);
        if (phase == Phase.Unseal || !member.verifies) return false;
        if (phase == Phase.Vote) return _vote(id, member, round);
        bool watches = member.standing == Standing.Active && natures[id] != Nature.Hostile;
        return (watches && _challengeIfWrong(id, round)) || _sign(id, round);
    }

    /// @dev Any call at all. The task may refuse it, but never by a panic or a bare revert.
    function misbehave(uint32 id, Round memory round) internal {
        bytes memory call = _anyCall(round);
        if (bytes4(call) == Task.challenge.selector) _noteCapture();
        vm.prank(addressOf(id));
        (bool accepted, bytes memory reason) = address(task).call(call);
        vm.assertTrue(accepted || (reason.length > 0 && bytes4(reason) != PANIC), "no panic");
    }

    function draw(uint256 below) internal returns (uint256) {
        entropy = uint256(keccak256(abi.encode(entropy)));
        return entropy % below;
    }

    function oneIn(uint256 odds) internal returns (bool) {
        return draw(odds) == 0;
    }

    function countVerifiers(Nature nature) internal view returns (uint256 such, uint256 all) {
        Account[] memory accounts = task.accounts(0);
        for (uint32 i = 0; i < accounts.length; ++i) {
            Member memory member = accounts[i].member;
            if (!member.verifies || member.standing != Standing.Active) continue;
            ++all;
            if (natures[i + 1] == nature) ++such;
        }
    }

    function _commit(uint32 id, Member memory member, Round memory round) private returns (bool) {
        bool due = member.stepRound == round.number
            ? member.step == Step.Seated
            : round.kind == Kind.Closing && member.trains && member.standing == Standing.Active;
        if (!due) return false;
        (bytes32 cid, bytes32 salt) = _update(id, round);
        _by(id).commit(ticketFor(round), commitment(round.number, id, cid, salt));
        return true;
    }

    function _reveal(uint32 id, Member memory member, Round memory round) private returns (bool) {
        (bytes32 cid, bytes32 salt) = _update(id, round);
        if (member.stepRound != round.number || member.step != Step.Committed) return false;
        bool opens = member.submission == commitment(round.number, id, cid, salt);
        if (!opens && natures[id] == Nature.Hostile) return false;
        _by(id).reveal(ticketFor(round), cid, salt);
        return true;
    }

    function _evaluate(uint32 id, Round memory round) private returns (bool) {
        bytes32 report = _resultBy(id);
        Score[] memory scores = _scores(round.seatCount);
        bool last = terms.earlyStop && round.kind == Kind.Training && oneIn(3);
        _by(id).evaluate(ticketFor(round), report, scores, new uint32[](round.seatCount), last);
        return true;
    }

    function _sign(uint32 id, Round memory round) private returns (bool) {
        bool hostile = natures[id] == Nature.Hostile;
        if (round.phase == Phase.Review) {
            if (id != round.evaluator || round.confirmed) return false;
            if (round.candidate == WRONG && !hostile) return false;
            _by(id).confirm(ticketFor(round));
        } else if (id != round.aggregator) {
            return false;
        } else if (oneIn(8) || (round.report != RIGHT && !hostile)) {
            uint64 contested = uint64(draw(2 ** uint256(round.seatCount)));
            _by(id).sendBack(ticketFor(round), contested);
        } else {
            bytes32 model = _resultBy(id);
            _by(id).aggregate(ticketFor(round), model);
        }
        return true;
    }

    function _challengeIfWrong(uint32 id, Round memory round) private returns (bool) {
        for (uint8 i = 0; i < 3; ++i) {
            // Only a hostile majority dismisses a true claim, and a claim is made once.
            if (!_holds(Claim(i), round, round.phase) || captured) continue;
            _noteCapture();
            _by(id).challenge(ticketFor(round), Claim(i), 0, "");
            return true;
        }
        return false;
    }

    function _vote(uint32 id, Member memory member, Round memory round) private returns (bool) {
        if (member.standing != Standing.Active) return false;
        Dispute memory dispute = task.status().dispute;
        if (member.votedIn == dispute.number) return false;
        bool upholds = _holds(dispute.claim, round, dispute.raisedIn);
        if (natures[id] == Nature.Hostile) upholds = !upholds;
        _by(id).vote(ticketFor(round), upholds ? Ballot.Uphold : Ballot.Dismiss);
        return true;
    }

    function _noteCapture() private {
        (uint256 hostile, uint256 all) = countVerifiers(Nature.Hostile);
        if (2 * hostile > all) captured = true;
    }

    function _anyCall(Round memory round) private returns (bytes memory) {
        Ticket memory ticket = ticketFor(round);
        if (oneIn(30)) ++ticket.attempt;
        uint256 pick = draw(20);
        bytes32 junk = bytes32(entropy);
        uint64 seats = uint64(draw(4));
        if (pick == 0) return abi.encodeCall(task.commit, (ticket, junk));
        if (pick == 1) return abi.encodeCall(task.reveal, (ticket, junk, junk));
        if (pick == 2) return abi.encodeCall(task.unseal, (ticket, junk, junk));
        if (pick == 3) {
            Score[] memory scores = _scores(seats);
            uint32[] memory weights = new uint32[](seats);
            return abi.encodeCall(task.evaluate, (ticket, WRONG, scores, weights, oneIn(3)));
        }
        if (pick == 4) return abi.encodeCall(task.aggregate, (ticket, WRONG));
        if (pick == 5) return abi.encodeCall(task.confirm, (ticket));
        if (pick <= 7) return abi.encodeCall(task.sendBack, (ticket, seats));
        if (pick == 8) return abi.encodeCall(task.vote, (ticket, Ballot(seats % 3)));
        if (pick == 9) return abi.encodeCall(task.advance, (ticket));
        if (pick == 10) return abi.encodeCall(task.resume, ());
        if (pick == 11) return abi.encodeCall(task.leave, ());
        if (pick == 12) return abi.encodeCall(task.cancel, ());
        if (pick == 13) return abi.encodeCall(task.tally, ());
        return abi.encodeCall(task.challenge, (ticket, Claim(pick % 3), seats, ""));
    }

    function _scores(uint256 count) private returns (Score[] memory scores) {
        scores = new Score[](count);
        for (uint256 i = 0; i < count; ++i) {
            int64 score = int64(uint64(draw(2 ** 64)));
            if (!oneIn(4)) score = score % 10 + 3;
            scores[i] = Score(score, score, score, oneIn(8) ? score : int64(0));
        }
    }

    function _resultBy(uint32 id) private returns (bytes32) {
        if (natures[id] != Nature.Hostile || oneIn(3)) return RIGHT;
        return oneIn(3) ? HIDDEN : WRONG;
    }

    function _by(uint32 id) private returns (Task) {
        vm.prank(addressOf(id));
        return task;
    }

    function _holds(Claim claim, Round memory round, Phase phase) private pure returns (bool) {
        bytes32 model = phase == Phase.Review ? round.candidate : RIGHT;
        if (claim == Claim.Evaluation) return round.report == WRONG;
        if (claim == Claim.Model) return model == WRONG;
        return round.report == HIDDEN || model == HIDDEN;
    }

    /// @dev One time in sixteen a trainer has nothing to show.
    function _update(uint32 id, Round memory round) private view returns (bytes32, bytes32 salt) {
        salt = keccak256(abi.encode(task, id, round.number));
        return (uint256(salt) % 16 == 0 ? bytes32(0) : RIGHT, salt);
    }
}
